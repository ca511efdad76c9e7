from libc.stdint cimport uint32_t


cdef extern from "address_map.hpp" namespace "tensorscope":
    cdef cppclass AddressMap:
        uint32_t get(const void* address)
        uint32_t* slot(const void* address) except NULL
        size_t nbytes()
        void clear()
