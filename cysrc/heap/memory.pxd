cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t

from tensorscope._native.heap.cpython cimport Type
from tensorscope._native.heap.ndarray cimport Arrays, Span
from tensorscope._native.heap.table cimport Heap


@cython.final
cdef class Memory:
    cdef Heap heap
    cdef Arrays arrays
    cdef int channel[2]
    cdef bint is_open

    cdef size_t copy(self, uintptr_t address, uintptr_t* words, size_t count) except? 0
    cpdef uintptr_t word(self, uintptr_t address, size_t index) except? 0
    cdef Type* type_at(self, uintptr_t address) except? NULL
    cdef Type* as_class(self, uintptr_t address) noexcept
    cdef bint is_whole_exporter(self, uintptr_t address) except -1
    cdef bint is_dtype(self, uintptr_t address) except -1
    cdef Span span(self, PyObject* pointer) except *
