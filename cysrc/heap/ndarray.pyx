# distutils: language = c++
"""Read NumPy arrays from their structs, without importing NumPy or calling into an array."""

cimport cython
from libc.string cimport memcpy


@cython.final
cdef class Dtype:
    def __init__(self, dtype):
        self.dtype = dtype
        self.itemsize = dtype.itemsize
        self.exact = dtype.kind != "T"
        self.object_fields = object_fields(dtype, 0, "")


cdef list object_fields(dtype, Py_ssize_t offset, str selector):
    if dtype.kind == "O":
        return [(offset, selector)]
    cdef list found = []
    if dtype.kind != "V" or not dtype.hasobject:
        return found
    if dtype.subdtype is not None:
        element = dtype.subdtype[0]
        for index in range(dtype.itemsize // element.itemsize):
            found += object_fields(
                element, offset + index * element.itemsize, f"{selector}.flat[{index}]"
            )
        return found
    for name in dtype.names:
        field, start = dtype.fields[name][:2]
        found += object_fields(field, offset + start, f"{selector}[{str.__repr__(name)}]")
    return found


@cython.final
cdef class Arrays:
    """`ndarray` is NumPy's class, or None if the process has not imported it."""

    def __init__(self, ndarray):
        if ndarray is not None:
            self.type = <Type*><PyObject*>ndarray
        self.dtypes = {}

    def fields(self, array):
        """The address, shape, base and ownership that this module reads, for a probe to check."""
        cdef Array* fields = <Array*><PyObject*>array
        if <Type*>fields.type != self.type:
            raise TypeError("not an ndarray")
        return (
            <size_t>fields.data,
            fields.ndim,
            <size_t>fields.base,
            <size_t>fields.dtype,
            fields.flags & OWNS_DATA != 0,
        )

    cdef Dtype dtype_of(self, Array* array):
        if self.recent is None or <PyObject*>self.recent.dtype != array.dtype:
            self.recent = self.dtypes.get(<size_t>array.dtype)
            if self.recent is None:
                self.recent = self.dtypes[<size_t>array.dtype] = Dtype(<object>array.dtype)
        return self.recent

    cdef int visit_elements(self, Array* array, ElementVisitor visit, void* context) except -1:
        """Visit the Python objects in an array, in the order of `array.flat`.

        Only the array that owns the memory holds references to them.
        """
        cdef Py_ssize_t index, rest, offset, start, count = element_count(array)
        cdef PyObject* element
        cdef int axis
        if not array.flags & OWNS_DATA:
            return 0
        for start, selector in self.dtype_of(array).object_fields:
            for index in range(count):
                offset, rest = start, index
                for axis in range(array.ndim - 1, 0, -1):
                    offset += rest % array.shape[axis] * array.strides[axis]
                    rest //= array.shape[axis]
                if array.ndim:
                    offset += rest * array.strides[0]
                memcpy(&element, array.data + offset, sizeof(element))  # it may be unaligned
                if element:
                    visit(element, index, <PyObject*>selector, context)
        return 0


cdef Span span_of(
    char* data, int ndim, Py_ssize_t* shape, Py_ssize_t* strides, Py_ssize_t itemsize
) noexcept:
    """The addresses from a strided array's lowest byte to its highest."""
    cdef Span span = Span(<uint64_t><size_t>data, itemsize)
    cdef Py_ssize_t reach
    cdef int axis
    for axis in range(ndim):
        if shape[axis] == 0:
            return Span(span.address, 0)
        reach = (shape[axis] - 1) * strides[axis]
        span.address += min(reach, 0)
        span.nbytes += abs(reach)
    return span
