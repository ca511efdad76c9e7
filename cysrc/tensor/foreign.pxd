cimport cython

from .dlpack cimport DLManagedTensor, DLManagedTensorVersioned
from .layout cimport Layout


@cython.final
cdef class Lease:
    cdef char* base  # the lowest address
    cdef Py_ssize_t span
    cdef Layout layout
    cdef bint writable

    # One of these keeps the memory. Cython shows the collector `view.obj` too.
    cdef Py_buffer view
    cdef object parent_view  # a memoryview, which `view` then merely describes
    cdef DLManagedTensor* legacy
    cdef DLManagedTensorVersioned* versioned


cdef Lease lease_memory(object source, bint typed)
