cimport cython

from .dlpack cimport DLManagedTensor, DLManagedTensorVersioned
from .layout cimport Layout


@cython.final
cdef class Lease:
    cdef char* base  # the lowest address
    cdef Py_ssize_t span
    cdef Layout layout
    cdef bint writable

    # Through the buffer protocol. The reference in `view.obj` is moved to `owner`, where the
    # collector can see it.
    cdef Py_buffer view
    cdef object owner
    cdef bint exported  # `view` must be released

    # Through DLPack.
    cdef DLManagedTensor* legacy
    cdef DLManagedTensorVersioned* versioned


cdef Lease lease_memory(object source, bint typed)
