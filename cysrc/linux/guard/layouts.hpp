// Learns the dtype and shape of a NumPy buffer as it is allocated, since by the time of a report
// its array may be long gone.
//
// NumPy creates the array object, fills in its dtype and shape, and only then asks for the data.
// So the newest array, while it has no data, is the one that is asking.
#pragma once

#include <Python.h>

#include <algorithm>
#include <cstring>

namespace tensorscope {

inline bool holds_gil() noexcept {
    // Not PyGILState_Check, which always says yes once a subinterpreter has existed.
#if PY_VERSION_HEX >= 0x030D0000
    return PyThreadState_GetUnchecked();
#elif PY_VERSION_HEX >= 0x030C0000
    return _PyThreadState_UncheckedGet();
#else
    // Here the running state is the process's, not the thread's.
    PyThreadState* running = _PyThreadState_UncheckedGet();
    return running && running == PyGILState_GetThisThreadState();
#endif
}

struct Layout {
    static constexpr int kMostAxes = 8;

    char scalar_type[24] = {};  // empty if unknown
    int ndim = 0;
    Py_ssize_t shape[kMostAxes] = {};
};

namespace layouts {

// The starts of PyArray_Descr and PyArrayObject, which are part of NumPy's ABI in 1.x and 2.x.
struct Dtype {
    PyObject base;
    PyTypeObject* scalar_type;
};

struct Array {
    PyObject base;
    char* data;
    int ndim;
    Py_ssize_t* shape;
    Py_ssize_t* strides;
    PyObject* owner;
    Dtype* dtype;
};

// Both guarded by the GIL.
static PyTypeObject* ndarray;  // null unless both hooks are in
static Array* newest;

static allocfunc next_array_alloc;
static PyObject* array_alloc(PyTypeObject* type, Py_ssize_t count) {
    PyObject* array = next_array_alloc(type, count);
    if (type == ndarray) newest = reinterpret_cast<Array*>(array);
    return array;
}

static destructor next_array_dealloc;
static void array_dealloc(PyObject* array) {
    if (array == reinterpret_cast<PyObject*>(newest)) newest = nullptr;
    next_array_dealloc(array);
}

inline void watch(PyTypeObject* type) noexcept {
    ndarray = type;
    newest = nullptr;
}

inline Layout of_newest_array() noexcept {
    Layout layout;
    if (!holds_gil() || !newest) return layout;
    const Array& array = *newest;
    if (array.data || !array.dtype || array.ndim > Layout::kMostAxes) return layout;
    if (array.ndim > 0 && !array.shape) return layout;
    const char* name = array.dtype->scalar_type->tp_name;
    const char* dot = std::strrchr(name, '.');
    std::strncpy(layout.scalar_type, dot ? dot + 1 : name, sizeof layout.scalar_type - 1);
    layout.ndim = array.ndim;
    std::copy_n(array.shape, array.ndim, layout.shape);
    return layout;
}

}  // namespace layouts
}  // namespace tensorscope
