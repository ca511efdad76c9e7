cimport cython

from .dlpack cimport DLManagedTensor, DLManagedTensorVersioned
from .layout cimport Layout


@cython.final
cdef class Lease:
    cdef char* base  # the lowest address
    cdef Py_ssize_t span
    cdef Layout layout
    cdef bint writable

    # Exactly one of these keeps the memory.
    cdef object view
    cdef DLManagedTensor* legacy
    cdef DLManagedTensorVersioned* versioned


cdef Lease lease_memory(object source, bint typed)
