cimport cython
from libc.stdint cimport int64_t

from tensorscope._native.column cimport Column

cdef enum:
    MOST_AXES = 64
    TOO_HARD = -2


cdef struct Axis:
    int64_t count
    int64_t stride


# Runs of `run` bytes, repeated along axes. Axes come innermost first, and each stride is at least
# the extent of all within it, so no byte occurs twice.
cdef struct Lattice:
    int64_t start
    int64_t run
    Axis* axes
    int ndim


@cython.final
cdef class Footprint:
    cdef Axis axes[MOST_AXES]
    cdef int ndim
    cdef int64_t run
    # The start of its one lattice or, if its axes do not nest, the two ends of each run.
    cdef Column[int64_t] starts, ends
    cdef readonly int64_t low, high, element_bytes
    cdef readonly bint exact

    cdef int assign(
        self, int64_t address, int ndim, Py_ssize_t* shape, Py_ssize_t* strides, int64_t itemsize
    ) except -1
    cdef bint merge_axes(self) noexcept
    cdef int enumerate_runs(self) except -1
    cdef Lattice lattice(self, size_t index) noexcept
    cdef int64_t shared_bytes(self, Footprint other) noexcept
