# cython: cdivision=True
"""Shapes and strides. All arithmetic on sizes is here, with its overflow checks."""

cimport cython
from cpython.number cimport PyNumber_AsSsize_t, PyNumber_Index
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from libc.string cimport memcpy

from itertools import islice

from tensorscope.errors import UsageError

from .errors import IndexingError, WrongTypeError


# Half the range, so that stepping one stride beyond the end cannot overflow either.
cdef Py_ssize_t LARGEST = PY_SSIZE_T_MAX // 2


@cython.final
@cython.no_gc
cdef class Layout:
    cdef bint is_contiguous(self, bint fortran=False) noexcept nogil:
        cdef Py_ssize_t expected = self.dtype.itemsize
        cdef int step, axis
        if self.size == 0:
            return True
        for step in range(self.ndim):
            axis = step if fortran else self.ndim - 1 - step
            if self.shape[axis] != 1 and self.strides[axis] != expected:
                return False
            expected *= self.shape[axis]
        return True

    cdef tuple shape_tuple(self):
        return tuple([self.shape[axis] for axis in range(self.ndim)])

    cdef tuple strides_tuple(self):
        return tuple([self.strides[axis] for axis in range(self.ndim)])

    cdef str describe(self):
        return f"{self.dtype.name}{list(self.shape_tuple())}"

    cdef Layout index(self, object key):
        """NumPy's basic indexing: integers, slices, None and an ellipsis."""
        cdef tuple items = key if type(key) is tuple else (key,)
        cdef Py_ssize_t positions = 0, slices = 0, new_axes = 0, ellipses = 0
        for item in items:
            if type(item) is slice:
                slices += 1
            elif item is None:
                new_axes += 1
            elif item is Ellipsis:
                ellipses += 1
            else:
                positions += 1
        if ellipses > 1:
            raise IndexingError("an index can have only one ellipsis")
        if positions + slices > self.ndim:
            raise IndexingError(f"too many indexes for {self.describe()}: {positions + slices}")

        cdef Layout view = blank_layout(self.dtype, self.ndim - positions + new_axes)
        cdef int old = 0, new = 0
        cdef int untouched = self.ndim - positions - slices
        view.offset = self.offset
        for item in items:
            if type(item) is slice:
                slice_axis(self, old, item, view, new)
                old += 1
                new += 1
            elif item is None:
                view.shape[new], view.strides[new] = 1, 0
                new += 1
            elif item is Ellipsis:
                copy_axes(self, old, view, new, untouched)
                old += untouched
                new += untouched
            else:
                view.offset += position_on_axis(self, old, item) * self.strides[old]
                old += 1
        copy_axes(self, old, view, new, self.ndim - old)
        measure(view)
        return view

    cdef Layout reshape(self, object shape):
        cdef Layout view = layout_with_shape(self.dtype, shape)
        cdef int axis, inferred = -1
        for axis in range(view.ndim):
            if view.shape[axis] == -1 and inferred == -1:
                view.shape[axis], inferred = 1, axis
        measure(view)
        if inferred != -1 and view.size:
            view.shape[inferred] = self.size // view.size
            measure(view)
        elif inferred != -1:
            raise UsageError(f"-1 could be any length in the empty shape {shape}")
        if view.size != self.size:
            raise UsageError(f"cannot reshape {self.describe()} to {shape}")
        if view.size:
            view.offset = self.offset
            if not regroup_axes(self, view):
                raise UsageError(
                    f"reshaping {self.describe()} with strides {self.strides_tuple()} "
                    f"to {shape} needs a copy"
                )
        return view

    cdef Layout transpose(self, object axes):
        cdef Layout view = blank_layout(self.dtype, self.ndim)
        if axes is None:
            order = range(self.ndim)[::-1]
        else:
            order = [axis + self.ndim if axis < 0 else axis for axis in integers(axes, "an axis")]
            if sorted(order) != list(range(self.ndim)):
                raise UsageError(f"{axes} is not an order of the axes of {self.describe()}")
        for new, old in enumerate(order):
            copy_axes(self, old, view, new, 1)
        view.offset = self.offset
        measure(view)
        return view

    cdef void gather(self, char* base, char* packed) noexcept nogil:
        if self.size:
            transfer(self, 0, base + self.offset, packed, True)

    cdef void scatter(self, char* base, char* packed) noexcept nogil:
        if self.size:
            transfer(self, 0, base + self.offset, packed, False)


cdef Layout packed_layout(DType dtype, object shape, Py_ssize_t offset=0):
    """A row-major layout, for a shape as the user gave it."""
    cdef Layout layout = layout_with_shape(dtype, shape)
    layout.offset = offset
    measure(layout)
    pack(layout)
    return layout


cdef Layout blank_layout(DType dtype, Py_ssize_t ndim):
    """The caller fills in the shape and strides, and then calls `measure`."""
    if not 0 <= ndim <= MOST_DIMENSIONS:
        raise UsageError(f"a Tensor can have up to {MOST_DIMENSIONS} dimensions, not {ndim}")
    cdef Layout layout = Layout.__new__(Layout)
    if ndim <= INLINE_DIMENSIONS:
        layout.shape = layout._embedded
    else:
        layout._overflow = bytearray(2 * ndim * sizeof(Py_ssize_t))
        layout.shape = <Py_ssize_t*><char*>layout._overflow
    layout.strides = layout.shape + ndim
    layout.ndim = ndim
    layout.dtype = dtype
    return layout


cdef int measure(Layout layout) except -1:
    """Check the shape and set the sizes."""
    cdef Py_ssize_t length, size = 1, nbytes = layout.dtype.itemsize
    cdef int axis
    for axis in range(layout.ndim):
        length = layout.shape[axis]
        if length < 0:
            raise UsageError(f"the shape {layout.shape_tuple()} has a negative length")
        # Empty axes do not excuse the others, whose product still appears in the strides.
        if not product_fits(nbytes, length):
            raise UsageError(f"{layout.describe()} is too large: its size in bytes overflows")
        nbytes *= max(length, 1)
        size *= length
    layout.size = size
    layout.nbytes = size * layout.dtype.itemsize
    if size == 0:  # Without elements to point at, nothing else keeps these in range.
        layout.offset = 0
        pack(layout)
    return 0


cdef void pack(Layout layout) noexcept:
    """Give a measured layout row-major strides."""
    cdef Py_ssize_t stride = layout.dtype.itemsize
    cdef int axis
    for axis in reversed(range(layout.ndim)):
        layout.strides[axis] = stride
        stride *= max(layout.shape[axis], 1)


cdef Py_ssize_t anchor(Layout layout) except -1:
    """Count a foreign layout's offset from its lowest address. Returns the bytes that it spans."""
    cdef size_t steps, distance, span = layout.dtype.itemsize
    cdef bint backwards
    cdef int axis
    if layout.size == 0:
        return 0
    for axis in range(layout.ndim):
        steps = layout.shape[axis] - 1
        backwards = layout.strides[axis] < 0
        distance = -<size_t>layout.strides[axis] if backwards else <size_t>layout.strides[axis]
        if not product_fits(distance, steps) or distance * steps > LARGEST - span:
            raise UsageError(f"the strides {layout.strides_tuple()} overflow")
        span += distance * steps
        if backwards:
            layout.offset += distance * steps
    return span


cdef inline bint product_fits(size_t left, size_t right) noexcept:
    # Dividing is slow, and most factors are far too small to need it.
    cdef bint both_small = (left | right) >> (4 * sizeof(size_t) - 1) == 0
    return both_small or right == 0 or left <= <size_t>LARGEST // right


cdef Py_ssize_t as_integer(object value, str role) except? -1:
    try:
        return PyNumber_AsSsize_t(value, OverflowError)
    except TypeError:
        raise WrongTypeError(f"{role} must be an integer, not {type(value).__name__}") from None
    except OverflowError:
        raise UsageError(f"{role} is too large: it overflows") from None


cdef list integers(object values, str role):
    """One integer, or a sequence of them."""
    try:
        items = list(islice(values, MOST_DIMENSIONS + 1))
    except TypeError:
        items = [values]
    if len(items) > MOST_DIMENSIONS:
        raise UsageError(f"a Tensor can have only up to {MOST_DIMENSIONS} dimensions")
    return [as_integer(item, role) for item in items]


cdef Layout layout_with_shape(DType dtype, object shape):
    cdef list lengths = integers(shape, "a length")
    cdef Layout layout = blank_layout(dtype, len(lengths))
    cdef int axis
    for axis in range(layout.ndim):
        layout.shape[axis] = lengths[axis]
    return layout


cdef inline void copy_axes(Layout source, int old, Layout view, int new, int count) noexcept:
    cdef int step
    for step in range(count):
        view.shape[new + step] = source.shape[old + step]
        view.strides[new + step] = source.strides[old + step]


cdef int slice_axis(Layout source, int old, object item, Layout view, int new) except -1:
    cdef Py_ssize_t start, stop, step
    try:
        PySlice_Unpack(item, &start, &stop, &step)
    except TypeError:
        raise WrongTypeError("the bounds of a slice must be integers or None") from None
    except ValueError:
        raise UsageError("the step of a slice cannot be zero") from None
    cdef Py_ssize_t length = PySlice_AdjustIndices(source.shape[old], &start, &stop, step)
    view.shape[new] = length
    view.strides[new] = source.strides[old] * (step if length > 1 else 1)
    if length:
        view.offset += start * source.strides[old]
    return 0


cdef Py_ssize_t position_on_axis(Layout layout, int axis, object item) except -1:
    cdef Py_ssize_t length = layout.shape[axis]
    try:
        if type(item) is bool:  # To NumPy it is a mask.
            raise TypeError
        position = PyNumber_Index(item)
    except TypeError:
        raise IndexingError(
            f"indexing by {type(item).__name__} cannot give a view: index np.asarray(t) instead"
        ) from None
    if not -length <= position < length:
        raise IndexingError(f"index {position} is outside axis {axis} of {layout.describe()}")
    return position + length if position < 0 else position


cdef bint regroup_axes(Layout source, Layout view) noexcept:
    """Find strides that visit the same elements in the same order, if there are any.

    From the last axis, merge old axes into a run of evenly spaced elements until the next new axis
    divides it.
    """
    cdef Py_ssize_t run = 1, stride = source.dtype.itemsize
    cdef int new, old = source.ndim
    for new in reversed(range(view.ndim)):
        while run % view.shape[new]:
            old -= 1
            if source.shape[old] == 1:
                continue
            if run == 1:
                stride = source.strides[old]
            elif source.strides[old] != stride * run:
                return False
            run *= source.shape[old]
        view.strides[new] = stride
        stride *= view.shape[new]
        run //= view.shape[new]
    return True


cdef char* transfer(
    Layout layout, int axis, char* strided, char* packed, bint gathering
) noexcept nogil:
    """Copy the axes from `axis` on. Returns the end of what it copied in `packed`."""
    cdef Py_ssize_t position, nbytes = layout.dtype.itemsize
    if axis == layout.ndim - 1 and layout.strides[axis] == nbytes:
        nbytes *= layout.shape[axis]
    elif axis < layout.ndim:
        for position in range(layout.shape[axis]):
            packed = transfer(
                layout, axis + 1, strided + position * layout.strides[axis], packed, gathering
            )
        return packed
    if gathering:
        memcpy(packed, strided, nbytes)
    else:
        memcpy(strided, packed, nbytes)
    return packed + nbytes
