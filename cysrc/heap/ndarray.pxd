cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from tensorscope._native.heap.cpython cimport Type


# The start of NumPy's PyArrayObject, which is part of its ABI in 1.x and 2.x.
cdef struct Array:
    Py_ssize_t refcount
    Type* type
    char* data
    int ndim
    Py_ssize_t* shape
    Py_ssize_t* strides
    PyObject* base
    PyObject* dtype
    int flags

cdef enum:
    OWNS_DATA = 4


cdef struct Span:
    uint64_t address
    uint64_t nbytes


ctypedef int (*ElementVisitor)(
    PyObject* element, Py_ssize_t index, PyObject* field, void* context
) except -1


@cython.final
cdef class Dtype:
    cdef object dtype
    cdef Py_ssize_t itemsize
    cdef bint exact  # false where elements point to memory that NumPy does not report
    cdef list object_fields  # (offset, the expression that selects the field)


@cython.final
cdef class Arrays:
    cdef Type* type  # null until NumPy is imported
    cdef dict dtypes
    cdef Dtype recent

    cdef Dtype dtype_of(self, Array* array)
    cdef int visit_elements(self, Array* array, ElementVisitor visit, void* context) except -1


cdef Span span_of(
    char* data, int ndim, Py_ssize_t* shape, Py_ssize_t* strides, Py_ssize_t itemsize
) noexcept


cdef inline Py_ssize_t element_count(Array* array) noexcept:
    cdef Py_ssize_t count = 1
    cdef int axis
    for axis in range(array.ndim):
        count *= array.shape[axis]
    return count
