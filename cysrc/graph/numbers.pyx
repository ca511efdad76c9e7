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


cdef dict grouped(Column[uint32_t]& values, Column[uint32_t]& keys):
    """A dict from each key to the values that have it, both in their given order."""
    cdef dict groups = {}
    cdef size_t start = 0, end
    while start < keys.size:
        end = start + 1
        while end < keys.size and keys[end] == keys[start]:
            end += 1
        run = export(Contents(&values[start], end - start, sizeof(uint32_t)))
        members = groups.setdefault(keys[start], run)
        if members is not run:
            members.extend(run)
        start = end
    return groups
