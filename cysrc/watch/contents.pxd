cimport cython
from libc.stdint cimport int64_t
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from tensorscope._native.writes.footprint cimport Lattice

ctypedef pair[int64_t, int64_t] Run


cdef struct Piece:
    int64_t start, end
    int64_t offset  # of its bytes in the copy


@cython.final
cdef class Contents:
    cdef vector[Run] runs
    cdef vector[Piece] pieces
    cdef vector[char] copy

    cdef int add_runs(self, Lattice lattice) except -1
    cdef int add_piece(self, int64_t start, int64_t end) except -1
    cdef size_t first_run_after(self, int64_t address) noexcept
    cpdef bint overlaps(self, int64_t start, int64_t end) noexcept
    cdef Run changes_within(self, int64_t start, int64_t end) noexcept
