# distutils: language = c++
# cython: cdivision = True
"""The exact set of bytes that a strided array covers, and how many two arrays share.

The cost depends on the number of axes and on the strides' common factors, not on the arrays' size.
"""

cimport cython
from libcpp cimport bool as cbool

cdef enum:
    # Only hand-made strides come near these limits.
    MOST_RUNS = 100_000
    MOST_STEPS = 1_000_000


cdef cbool is_less(const int64_t& left, const int64_t& right) noexcept:
    return left < right


@cython.final
cdef class Footprint:
    """Strides are in bytes. One that is not `exact` is known only to lie in `low:high`."""

    def __init__(self, int64_t address=0, shape=(), strides=(), int64_t itemsize=0):
        cdef Py_ssize_t counts[MOST_AXES]
        cdef Py_ssize_t steps[MOST_AXES]
        if not len(shape) == len(strides) <= MOST_AXES:
            raise ValueError("too many axes, or not one stride for each")
        for axis in range(len(shape)):
            counts[axis], steps[axis] = shape[axis], strides[axis]
        self.assign(address, len(shape), counts, steps, itemsize)

    cdef int assign(
        self, int64_t address, int ndim, Py_ssize_t* shape, Py_ssize_t* strides, int64_t itemsize
    ) except -1:
        cdef int axis, slot
        cdef Axis added
        self.starts.size = self.ends.size = self.ndim = 0
        self.run = self.element_bytes = itemsize
        self.low = self.high = address
        self.exact = True
        for axis in range(ndim):
            self.element_bytes *= shape[axis]
        if not self.element_bytes:
            return 0

        self.high += itemsize
        for axis in range(ndim):
            added = Axis(shape[axis], abs(strides[axis]))
            if added.count == 1 or added.stride == 0:
                continue
            if strides[axis] < 0:
                self.low -= (added.count - 1) * added.stride
            else:
                self.high += (added.count - 1) * added.stride
            slot = self.ndim
            while slot and self.axes[slot - 1].stride > added.stride:
                self.axes[slot] = self.axes[slot - 1]
                slot -= 1
            self.axes[slot] = added
            self.ndim += 1
        if self.merge_axes():
            return self.starts.push(self.low)
        return self.enumerate_runs()

    cdef bint merge_axes(self) noexcept:
        """Join the axes that continue or overlap the one within. Returns whether the rest nest."""
        cdef int axis, kept = 0
        cdef bint nested = True
        cdef Axis outer
        cdef Axis* inner
        for axis in range(self.ndim):
            outer, inner = self.axes[axis], &self.axes[max(kept - 1, 0)]
            if not kept and outer.stride <= self.run:
                self.run += (outer.count - 1) * outer.stride
            elif (
                kept
                and outer.stride % inner.stride == 0
                and outer.stride <= inner.count * inner.stride
            ):
                inner.count += (outer.count - 1) * (outer.stride // inner.stride)
            else:
                nested &= outer.stride >= extent(Lattice(0, self.run, &self.axes[0], kept))
                self.axes[kept] = outer
                kept += 1
        self.ndim = kept
        return nested

    cdef int enumerate_runs(self) except -1:
        cdef Column[int64_t] starts
        cdef size_t index, count
        cdef int64_t repeat
        cdef int axis
        starts.push(self.low)
        for axis in range(self.ndim):
            count = starts.size
            if self.axes[axis].count > MOST_RUNS // <int64_t>count:
                self.exact = False
                return 0
            for repeat in range(1, self.axes[axis].count):
                for index in range(count):
                    starts.push(starts[index] + repeat * self.axes[axis].stride)
        starts.sort(is_less)
        for index in range(starts.size):
            if not index or starts[index] > self.ends[self.ends.size - 1]:
                self.starts.push(starts[index])
                self.ends.push(0)
            self.ends[self.ends.size - 1] = starts[index] + self.run
        return 0

    cdef Lattice lattice(self, size_t index) noexcept:
        if self.ends.size:
            return Lattice(self.starts[index], self.ends[index] - self.starts[index], NULL, 0)
        return Lattice(self.starts[index], self.run, &self.axes[0], self.ndim)

    cdef int64_t shared_bytes(self, Footprint other) noexcept:
        cdef int64_t total = 0, steps = MOST_STEPS
        cdef size_t mine, theirs
        if self.high <= other.low or other.high <= self.low:
            return 0
        if not (self.exact and other.exact):
            return TOO_HARD
        for mine in range(self.starts.size):
            for theirs in range(other.starts.size):
                total += intersect(self.lattice(mine), other.lattice(theirs), &steps)
                if steps < 0:
                    return TOO_HARD
        return total

    def overlap(self, Footprint other not None):
        """The number of bytes in both, or None if counting them would take too long."""
        cdef int64_t nbytes = self.shared_bytes(other)
        return None if nbytes == TOO_HARD else nbytes

    @property
    def nbytes(self):
        """Less than `element_bytes` if elements overlap each other. None if it is not exact."""
        cdef int64_t total = 0, size
        cdef size_t index
        cdef Lattice lattice
        for index in range(self.starts.size):
            lattice = self.lattice(index)
            size = lattice.run
            for axis in range(lattice.ndim):
                size *= lattice.axes[axis].count
            total += size
        return total if self.exact else None

    def ranges(self, int64_t limit):
        """At most `limit` address ranges that cover it, and the share of them that it fills."""
        cdef int inner = 0
        cdef size_t index
        cdef Lattice part
        if not self.exact or <int64_t>self.starts.size > limit:
            return [(self.low, self.high)], (self.nbytes or 0) / (self.high - self.low) or 1.0
        found = []
        for index in range(self.starts.size):
            part = self.lattice(index)
            starts, inner = [part.start], part.ndim
            while inner and len(starts) * part.axes[inner - 1].count <= limit:
                inner -= 1
                stride, count = part.axes[inner].stride, part.axes[inner].count
                starts = [start + repeat * stride for start in starts for repeat in range(count)]
            part.ndim = inner
            found += [(start, start + extent(part)) for start in starts]
        covered = sum([end - start for start, end in found])
        return found, <double>self.nbytes / covered if covered else 1.0


cdef int64_t extent(Lattice lattice) noexcept:
    cdef int64_t total = lattice.run
    cdef int axis
    for axis in range(lattice.ndim):
        total += (lattice.axes[axis].count - 1) * lattice.axes[axis].stride
    return total


cdef inline int64_t outer_stride(Lattice lattice) noexcept:
    return lattice.axes[lattice.ndim - 1].stride if lattice.ndim else 0


cdef int64_t gcd(int64_t a, int64_t b) noexcept:
    while b:
        a, b = b, a % b
    return a


cdef int64_t intersect(Lattice a, Lattice b, int64_t* steps) noexcept:
    """Count shared bytes by splitting the coarser lattice along its outer axis.

    Between its ends the finer lattice is periodic, so the parts that lie wholly there repeat their
    answers, and one period of them is enough.
    """
    steps[0] -= 1
    if outer_stride(a) < outer_stride(b):
        a, b = b, a
    cdef int64_t b_end = b.start + extent(b)
    if not a.ndim:
        return max(min(a.start + a.run, b_end) - max(a.start, b.start), 0)

    cdef Axis axis = a.axes[a.ndim - 1]
    cdef Lattice part = Lattice(0, a.run, a.axes, a.ndim - 1)
    cdef int64_t width = extent(part), total = 0, period = 1, index, repeats
    if b.ndim:
        period = outer_stride(b) // gcd(outer_stride(b), axis.stride)
    # The parts that touch b's extent, and among those the parts that lie within it.
    cdef int64_t first = parts_below(b.start - width + 1 - a.start, axis)
    cdef int64_t last = parts_below(b_end - a.start, axis)
    cdef int64_t inside = min(parts_below(b.start - a.start, axis), last)
    cdef int64_t outside = max(parts_below(b_end - width + 1 - a.start, axis), inside)

    index = first
    while index < last and steps[0] >= 0:
        if index == inside + period < outside:
            index = outside
            continue
        repeats = (outside - index - 1) // period + 1 if inside <= index < outside else 1
        part.start = a.start + index * axis.stride
        total += repeats * intersect(part, b, steps)
        index += 1
    return total


cdef inline int64_t parts_below(int64_t offset, Axis axis) noexcept:
    """How many parts start before this offset."""
    return 0 if offset <= 0 else min((offset - 1) // axis.stride + 1, axis.count)
