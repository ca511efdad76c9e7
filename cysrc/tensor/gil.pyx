"""Run clean-up under the GIL on behalf of any thread, without ever waiting for the GIL.

A thread that waits for the GIL deadlocks when the holder is joining it, and is killed or hung when
the interpreter is exiting. So such a thread only pushes a task on a lock-free stack, and asks the
main thread to empty it.
"""

from cpython.exc cimport PyErr_Fetch, PyErr_Occurred, PyErr_Restore
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t, uintptr_t

from .count cimport ts_add, ts_load, ts_replace

import atexit
import os


cdef extern from "Python.h" nogil:
    """
    #if PY_VERSION_HEX < 0x030D0000
    #define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
    #endif
    """
    void* PyThreadState_GetUnchecked()
    void* PyGILState_GetThisThreadState()
    bint Py_IsInitialized()
    int Py_AddPendingCall(int (*function)(void*) noexcept, void* argument)


# Spares a thread that has the GIL from taking it again, which Cython would insist on.
ctypedef void (*RunHoldingGIL)(Task* task) noexcept nogil

cdef enum:
    # A task can free an object whose death is another task. Queue those rather than overflow the
    # C stack on a long chain.
    DEEPEST_NESTING = 32

# Atomic.
cdef uint64_t inbox = 0  # the newest deferred Task
cdef uint64_t call_requested = 0
cdef uint64_t requesting_threads = 0
cdef uint64_t exiting = 0

# Guarded by the GIL.
cdef Task* backlog = NULL  # taken from the inbox, oldest first
cdef int nesting = 0


cdef bint gil_held() noexcept nogil:
    # Not PyGILState_Check, which always says yes once a subinterpreter has existed.
    cdef void* running = PyThreadState_GetUnchecked()
    return running != NULL and running == PyGILState_GetThisThreadState()


cdef bint try_now(Task* task) noexcept nogil:
    """Run the task if this thread can. If it cannot, the caller defers it."""
    if not gil_held() or nesting >= DEEPEST_NESTING:
        return False
    (<RunHoldingGIL><void*>run_now)(task)
    return True


cdef void defer(Task* task) noexcept nogil:
    cdef uint64_t newest = ts_load(&inbox)
    task.next = <Task*><uintptr_t>newest
    while not ts_replace(&inbox, &newest, <uintptr_t>task):
        task.next = <Task*><uintptr_t>newest
    request_call()


cdef void run_deferred() noexcept:
    """Run the waiting tasks, in the order in which they were deferred."""
    cdef Task* task
    while nesting < DEEPEST_NESTING:
        task = pop()
        if task == NULL:
            return
        perform(task)


cdef void run_now(Task* task) noexcept:
    perform(task)
    if nesting == 0:
        run_deferred()


cdef void perform(Task* task) noexcept:
    global nesting
    cdef PyObject* kind = NULL
    cdef PyObject* error = NULL
    cdef PyObject* traceback = NULL
    cdef bint raising = PyErr_Occurred() != NULL  # Deleters also run while an error propagates.
    if raising:
        PyErr_Fetch(&kind, &error, &traceback)
    nesting += 1
    task.action(task.subject)
    nesting -= 1
    if raising:
        PyErr_Restore(kind, error, traceback)


cdef Task* pop() noexcept:
    global backlog
    cdef Task* task
    cdef Task* older
    if backlog == NULL and ts_load(&inbox):
        task = <Task*><uintptr_t>exchange(&inbox, 0)
        while task != NULL:
            older = task.next
            task.next = backlog
            backlog = task
            task = older
    task = backlog
    if task != NULL:
        backlog = task.next
    return task


cdef uint64_t exchange(uint64_t* word, uint64_t value) noexcept nogil:
    cdef uint64_t seen = ts_load(word)
    while not ts_replace(word, &seen, value):
        pass
    return seen


cdef void request_call() noexcept nogil:
    """CPython's queue of pending calls is short, so keep at most one call in it."""
    ts_add(&requesting_threads, 1)
    if not ts_load(&exiting) and Py_IsInitialized() and not exchange(&call_requested, 1):
        if Py_AddPendingCall(answer_call, NULL) != 0:
            exchange(&call_requested, 0)
    ts_add(&requesting_threads, -1)


cdef int answer_call(void* _argument) noexcept with gil:
    exchange(&call_requested, 0)
    run_deferred()
    return 0


def _close():
    """Keep native threads away from the interpreter before it is torn down."""
    exchange(&exiting, 1)
    with nogil:
        while ts_load(&requesting_threads):
            pass
    run_deferred()


def _forget_other_threads():
    exchange(&requesting_threads, 0)
    exchange(&call_requested, 0)


atexit.register(_close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
