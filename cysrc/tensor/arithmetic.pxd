cdef class Arithmetic:
    cdef bint _donated


cdef int assign(Arithmetic target, object value) except -1
cdef int require_writable(object tensor) except -1
