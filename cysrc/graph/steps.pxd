cimport cython
from libc.stdint cimport uint8_t, uint64_t

from tensorscope._native.column cimport Column

cdef enum:
    # How a step takes part in a path's shape.
    NAME = 0
    KEY = 1  # one item among many, unless it follows OPENS_NAMES
    INDEX = 2  # one item among many
    OPENS_NAMES = 3


@cython.final
cdef class StepTable:
    cdef Column[uint8_t] classes
    cdef Column[uint64_t] hashes
