cimport cython
from libc.stdint cimport int64_t

from .dlpack cimport DLManagedTensor, DLManagedTensorVersioned
from .gil cimport Task
from .layout cimport Layout
from .refcount cimport RefCounted


cdef union Managed:
    DLManagedTensor legacy
    DLManagedTensorVersioned versioned


@cython.final
cdef class Export:
    cdef RefCounted buffer
    cdef Layout layout
    cdef char* data  # the first element
    cdef bint writable
    cdef bint counted  # still holds `buffer`'s count

    # For DLPack only.
    cdef Managed managed
    cdef int64_t* dimensions  # the shape, then the strides
    cdef bint lent  # a capsule or its consumer holds a Python reference to this object
    cdef Task last_task

    cdef int fill_view(self, Py_buffer* view, int flags) except -1
    cdef bint ends_too_early(self, int flags) noexcept
    cdef object to_capsule(self, bint versioned, bint copied)


cdef Export new_export(RefCounted buffer, char* base, Layout layout, bint writable)
cdef bint is_our_deleter(void* deleter) noexcept
