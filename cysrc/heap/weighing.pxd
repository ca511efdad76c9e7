# For a partial walk: sizes that take no memory to find.

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from tensorscope._native.heap.cpython cimport (
    Py_REFCNT,
    Py_TPFLAGS_HAVE_GC,
    Py_TYPE,
    PyType_IsSubtype,
    Type,
    ts_object_size,
)
from tensorscope._native.heap.ndarray cimport OWNS_DATA, Array, Arrays, element_count


cdef extern from "Python.h":
    bint PyFunction_Check(PyObject*)
    bint PyModule_Check(PyObject*)
    bint PyType_Check(PyObject*)

cdef enum:
    DEEPEST = 12


cdef struct Scales:
    PyObject* arrays
    uint64_t weight
    int depth


cdef inline bint is_program(PyObject* pointer) noexcept:
    """Whether it leads to a module's globals, and so to nearly everything."""
    return PyFunction_Check(pointer) or PyType_Check(pointer) or PyModule_Check(pointer)


cdef inline uint64_t weight_of(PyObject* pointer, Arrays arrays) except? 0:
    """The bytes of an object, with its array's data and all that only it refers to."""
    cdef Scales scales = Scales(<PyObject*>arrays, 0, 0)
    add_weight(pointer, &scales)
    return scales.weight


cdef inline int add_weight(PyObject* pointer, Scales* scales) except -1:
    cdef Type* type = Py_TYPE(pointer)
    cdef Array* array = <Array*>pointer
    cdef Arrays arrays = <Arrays>scales.arrays
    scales.weight += ts_object_size(pointer)
    if arrays.type and PyType_IsSubtype(type, arrays.type):
        if array.flags & OWNS_DATA:
            scales.weight += element_count(array) * arrays.dtype_of(array).itemsize
    elif type.tp_flags & Py_TPFLAGS_HAVE_GC and type.tp_traverse and scales.depth < DEEPEST:
        if not type.tp_is_gc or type.tp_is_gc(pointer):
            scales.depth += 1
            type.tp_traverse(pointer, add_if_owned, scales)
            scales.depth -= 1
    return 0


cdef inline int add_if_owned(PyObject* child, void* scales) except -1:
    if Py_REFCNT(child) == 1 and not is_program(child):
        add_weight(child, <Scales*>scales)
    return 0
