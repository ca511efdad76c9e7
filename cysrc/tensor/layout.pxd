cimport cython

from .dtypes cimport DType


cdef enum:
    MOST_DIMENSIONS = 64  # the buffer protocol's limit
    INLINE_DIMENSIONS = 4


# Where a tensor's elements lie in a buffer. It never changes once built, so handles and exports
# share it, and no callback can alter it half-way through an operation.
@cython.final
@cython.no_gc
cdef class Layout:
    cdef DType dtype
    cdef int ndim
    cdef Py_ssize_t* shape
    cdef Py_ssize_t* strides  # in bytes
    cdef Py_ssize_t offset  # of the first element, in bytes
    cdef Py_ssize_t size  # in elements
    cdef Py_ssize_t nbytes

    # The shape and strides point into one of these.
    cdef Py_ssize_t _embedded[2 * INLINE_DIMENSIONS]
    cdef bytearray _overflow

    cdef bint is_contiguous(self, bint fortran=*) noexcept nogil
    cdef tuple shape_tuple(self)
    cdef tuple strides_tuple(self)
    cdef str describe(self)

    cdef Layout index(self, object key)
    cdef Layout reshape(self, object shape)
    cdef Layout transpose(self, object axes)

    # Copy the elements to and from `nbytes` of row-major memory, which must not overlap them.
    cdef void gather(self, char* base, char* packed) noexcept nogil
    cdef void scatter(self, char* base, char* packed) noexcept nogil


cdef Layout packed_layout(DType dtype, object shape, Py_ssize_t offset=*)
cdef Layout blank_layout(DType dtype, Py_ssize_t ndim)
cdef int measure(Layout layout) except -1
cdef void pack(Layout layout) noexcept
cdef Py_ssize_t anchor(Layout layout) except -1
cdef Py_ssize_t as_integer(object value, str role) except? -1
