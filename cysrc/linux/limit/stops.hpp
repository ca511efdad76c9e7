// Turns the exception that a stop causes in a thread into one that explains it.
//
// A refused allocation surfaces as a bare MemoryError, or as torch's RuntimeError. A debugger's
// hook for exceptions sees that in the innermost Python frame, before any `except` clause does.
#pragma once

#include <Python.h>

#include <map>
#include <optional>
#include <utility>

#include "meter.hpp"
#include "track/user_line.hpp"

namespace tensorscope {

using ThreadId = unsigned long;

struct Stop {
    Line line;
    Level level;
    int64_t requested;  // 0 if the thread is interrupted, and nothing was refused
};

class Stops {
  public:
    // Is given a stop and its exception. Returns a new reference to a better exception, or to None.
    using Explain = PyObject* (*)(const Stop&, PyObject* error);
    static inline Explain explain;
    static inline Stops* instance;

    // From the thread itself, or with the GIL.
    void add(PyThreadState* thread, Stop stop) {
        const std::lock_guard<std::mutex> guard(mutex_);
        pending_[thread->thread_id] = std::move(stop);
        count_ = pending_.size();
#if PY_MINOR_VERSION == 11
        // The interpreter looks here on every exception, even while it is not tracing.
        if (thread->c_tracefunc != on_trace) {
            tracers_[thread->thread_id] = std::exchange(thread->c_tracefunc, on_trace);
        }
#endif
    }

    bool is_interrupting(ThreadId thread) {
        const std::lock_guard<std::mutex> guard(mutex_);
        const auto found = pending_.find(thread);
        return found != pending_.end() && !found->second.requested;
    }

    // Ends the calling thread's stop, which may not have taken effect yet. Needs the GIL.
    std::optional<Stop> take() {
        if (!count_) return {};
        std::unique_lock<std::mutex> lock(mutex_);
        auto entry = pending_.extract(PyThread_get_thread_ident());
        count_ = pending_.size();
        lock.unlock();
        if (!entry) return {};
        if (PyThreadState_Get()->async_exc == PyExc_MemoryError) absorb_interrupt();
        return std::move(entry.mapped());
    }

    // For the RAISE event of sys.monitoring. Cython would add a frame to the traceback.
    static PyObject* new_raise_callback() {
        static PyMethodDef method = {"on_raise", reinterpret_cast<PyCFunction>(on_raise),
                                     METH_FASTCALL, nullptr};
        return PyCFunction_New(&method, nullptr);
    }

  private:
    // Cancelling it would leave the interpreter checking for it for ever, which hangs a tracer.
    static void absorb_interrupt() {
        PyObject* names = PyDict_New();
        Py_XDECREF(names ? PyRun_String("None", Py_eval_input, names, names) : nullptr);
        Py_XDECREF(names);
        PyErr_Clear();
    }

    // Returns whether an exception has been set in place of `error`.
    static bool replace(PyObject* error) {
        const std::optional<Stop> stop = instance->take();
        if (!stop) return false;
        PyObject* better = explain(*stop, error);
        if (!better || better == Py_None) {
            Py_XDECREF(better);
            PyErr_Clear();
            return false;
        }
        PyErr_Restore(Py_NewRef(Py_TYPE(better)), better, PyException_GetTraceback(better));
        return true;
    }

    static PyObject* on_raise(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
        return count == 3 && replace(arguments[2]) ? nullptr : Py_NewRef(Py_None);
    }

#if PY_MINOR_VERSION == 11
    static int on_trace(PyObject* self, PyFrameObject* frame, int event, PyObject* argument) {
        PyThreadState* thread = PyThreadState_Get();
        const Py_tracefunc before = instance->tracer_of(thread->thread_id);
        if (event == PyTrace_EXCEPTION) {
            if (thread->c_tracefunc == on_trace) thread->c_tracefunc = before;
            PyObject* error = PyTuple_GET_ITEM(argument, 1);
            PyException_SetTraceback(error, PyTuple_GET_ITEM(argument, 2));
            if (replace(error)) return -1;
        }
        return before ? before(self, frame, event, argument) : 0;
    }

    Py_tracefunc tracer_of(ThreadId thread) {
        const std::lock_guard<std::mutex> guard(mutex_);
        const auto found = tracers_.find(thread);
        return found == tracers_.end() ? nullptr : found->second;
    }

    std::map<ThreadId, Py_tracefunc> tracers_;  // those that ours stands in for
#endif

    std::mutex mutex_;
    std::map<ThreadId, Stop> pending_;
    std::atomic<size_t> count_{0};
};

}  // namespace tensorscope
