# distutils: language = c++
"""Find the NumPy arrays and buffer exporters that a write would change."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from tensorscope._native.heap.cpython cimport Py_TYPE, PyType_IsSubtype
from tensorscope._native.heap.ndarray cimport Array, Arrays
from tensorscope._native.heap.table cimport ARRAY, Heap
from tensorscope._native.writes.footprint cimport TOO_HARD, Footprint


cdef extern from "Python.h":
    bint PyMemoryView_Check(PyObject*)
    Py_buffer* PyMemoryView_GET_BUFFER(PyObject*)


cdef bint read(PyObject* pointer, Arrays arrays, Footprint footprint) except -1:
    cdef Array* array = <Array*>pointer
    cdef Py_buffer* view
    if arrays.type and PyType_IsSubtype(Py_TYPE(pointer), arrays.type):
        itemsize = arrays.dtype_of(array).itemsize
        footprint.assign(<size_t>array.data, array.ndim, array.shape, array.strides, itemsize)
        return True
    if PyMemoryView_Check(pointer) and not is_released(<object>pointer):
        view = PyMemoryView_GET_BUFFER(pointer)
        footprint.assign(<size_t>view.buf, view.ndim, view.shape, view.strides, view.itemsize)
        return True
    return False


cdef bint is_released(view) except -1:
    try:
        view.ndim
    except ValueError:
        return True
    return False


def footprint_of(Heap heap not None, Arrays arrays not None, Py_ssize_t node):
    """The bytes that an ndarray or memoryview covers. None for any other node."""
    cdef Footprint footprint = Footprint()
    heap.check(node)
    return footprint if heap.objects[node] and read(heap.objects[node], arrays, footprint) else None


def overlapping_views(Heap heap not None, Arrays arrays not None, list written not None):
    """For each ndarray and memoryview, by node: the bytes that it shares with these footprints.

    Those that share none are left out. None stands for a count that would take too long.
    """
    cdef Footprint candidate = Footprint(), footprint
    cdef size_t node
    cdef int64_t shared, total
    found = {}
    for node in range(heap.objects.size):
        if not heap.traits[node] & ARRAY or not heap.objects[node]:
            continue
        if not read(heap.objects[node], arrays, candidate):
            continue
        total = 0
        for footprint in written:
            shared = footprint.shared_bytes(candidate)
            total = TOO_HARD if TOO_HARD in (shared, total) else total + shared
        if total:
            found[node] = None if total == TOO_HARD else total
    return found
