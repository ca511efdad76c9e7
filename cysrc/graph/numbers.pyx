# distutils: language = c++
"""Columns of integers as Python sees them."""

from array import array

from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory


class Numbers(array):
    """An array that belongs to a snapshot. Later snapshots do not list it as a buffer."""

    __slots__ = ()


cdef object export(Contents contents):
    """Copy a column of unsigned integers."""
    numbers = Numbers({1: "B", 4: "I", 8: "Q"}[contents.width])
    cdef size_t nbytes = contents.count * contents.width
    if nbytes:
        numbers.frombytes(PyMemoryView_FromMemory(<char*>contents.data, nbytes, PyBUF_READ))
    return numbers
