from .foreign cimport Lease
from .layout cimport Layout
from .memory cimport Block
from .refcount cimport RefCounted


cdef class Buffer(RefCounted):
    cdef char* data  # valid while you hold a reference
    cdef readonly Py_ssize_t nbytes
    cdef readonly bint owns_memory
    cdef bint writable

    # One of these three keeps the memory.
    cdef Block _block
    cdef Buffer _root
    cdef Lease _lease

    cdef bint _holds_root

    cdef Layout _as_bytes(self)


cdef Buffer allocate_buffer(Py_ssize_t nbytes, bint zeroed)
cdef Buffer foreign_buffer(Lease lease)
