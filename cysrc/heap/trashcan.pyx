"""Make a type's destructor safe to nest without limit, as CPython's own containers are."""

from cpython.object cimport PyObject, PyTypeObject, destructor


cdef extern from *:
    """
    static destructor wrapped_dealloc = NULL;

    static void shallow_dealloc(PyObject *self) {
        PyObject_GC_UnTrack(self);
        Py_TRASHCAN_BEGIN(self, shallow_dealloc)
        wrapped_dealloc(self);
        Py_TRASHCAN_END
    }
    """
    destructor wrapped_dealloc
    void shallow_dealloc(PyObject* self) noexcept
    bint PyType_IS_GC(PyTypeObject* type)


def limit_nesting(type cls not None):
    """Returns whether it could. All the types given must share one destructor."""
    global wrapped_dealloc
    cdef PyTypeObject* slots = <PyTypeObject*>cls
    if wrapped_dealloc == NULL and PyType_IS_GC(slots):
        wrapped_dealloc = slots.tp_dealloc
    if slots.tp_dealloc == wrapped_dealloc and PyType_IS_GC(slots):
        slots.tp_dealloc = <destructor>shallow_dealloc
    return slots.tp_dealloc == <destructor>shallow_dealloc
