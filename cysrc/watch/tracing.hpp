/* Puts one trace function in front of every thread's own, and takes it out again.
 *
 * Each thread keeps its trace object, so `sys.gettrace()` and a debugger notice nothing.
 * All of this needs the GIL.
 */
#pragma once

#include <Python.h>

#include <vector>

namespace tensorscope {

// As `PyEval_SetTrace` for each thread, with the function that `choose` gives for it.
template <typename Choose>
void set_trace_functions(Py_tracefunc any, Choose choose) {
    struct Choice {
        PyThreadState* thread;
        Py_tracefunc function;
        PyObject* object;
    };
    std::vector<Choice> choices;
    bool is_any_traced = false;
    PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; thread; thread = PyThreadState_Next(thread)) {
        choices.push_back({thread, choose(thread), Py_XNewRef(thread->c_traceobj)});
        is_any_traced |= choices.back().function != nullptr;
    }
#if PY_MINOR_VERSION >= 12
    // Only this is public. A thread that should have no function gets `any`, which removes itself.
    PyEval_SetTraceAllThreads(is_any_traced ? any : nullptr, nullptr);
#else
    (void)any;
    (void)is_any_traced;
#endif
    thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; thread; thread = PyThreadState_Next(thread)) {
        for (const Choice& choice : choices) {
            if (choice.thread != thread) continue;
#if PY_MINOR_VERSION >= 12
            if (choice.function && thread->c_tracefunc) {
                thread->c_tracefunc = choice.function;
                Py_XSETREF(thread->c_traceobj, Py_XNewRef(choice.object));
            }
#else
            if (_PyEval_SetTrace(thread, choice.function, choice.object) < 0) PyErr_Clear();
#endif
        }
    }
    for (const Choice& choice : choices) Py_XDECREF(choice.object);
}

}  // namespace tensorscope
