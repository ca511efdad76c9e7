cimport cython

from .dlpack cimport DLDataType


@cython.final
@cython.no_gc
cdef class DType:
    cdef readonly str name
    cdef readonly Py_ssize_t itemsize
    cdef Py_ssize_t alignment
    cdef bytes format  # for the buffer protocol; None if that has no such type
    cdef DLDataType dlpack  # no lanes if DLPack has no such type

    cdef object for_users(self)


cdef DType as_dtype(object description)
cdef DType dtype_of_format(const char* format, Py_ssize_t itemsize)
cdef DType dtype_of_dlpack(DLDataType dlpack)
