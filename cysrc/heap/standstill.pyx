# distutils: sources = cysrc/heap/cpython.c
"""Keep other threads from running Python code while a capture has the heap pinned.

A pin delays an object's end. A thread that ran on would notice: `del array; shm.close()` would
raise, and a file that it dropped would not be flushed. Keeping the GIL is not enough, as libraries
release it. So each thread is stopped as a debugger would stop it, before its next instruction.
One that is inside native code runs on until it comes back to Python.
"""

import os
import sys
import time
from _thread import RLock

from tensorscope.errors import UsageError

cimport cython
from cpython.object cimport PyObject
from cpython.version cimport PY_VERSION_HEX
from libc.stdint cimport uint64_t, uintptr_t

from tensorscope._native.heap.cpython cimport (
    PyInterpreterState_Get,
    PyInterpreterState_ThreadHead,
    PyThreadState,
    PyThreadState_Get,
    PyThreadState_Next,
    ts_calling_frame,
    ts_frame,
    ts_innermost_frame,
    ts_read_frame,
)


cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    ctypedef int (*Py_tracefunc)(PyObject*, PyFrameObject*, int, PyObject*) except -1
    int PyTrace_OPCODE

    ctypedef struct Tracing "PyThreadState":
        Py_tracefunc c_tracefunc
        PyObject* c_traceobj

    uint64_t PyThreadState_GetID(PyThreadState*)
    PyFrameObject* PyThreadState_GetFrame(PyThreadState*)
    void PyThreadState_EnterTracing(PyThreadState*)
    void PyThreadState_LeaveTracing(PyThreadState*)
    void Py_DECREF(PyObject*)


cdef extern from "pythread.h" nogil:
    ctypedef void* PyThread_type_lock
    PyThread_type_lock PyThread_allocate_lock()
    void PyThread_free_lock(PyThread_type_lock)
    int PyThread_acquire_lock_timed(PyThread_type_lock, long long microseconds, int interruptible)
    void PyThread_release_lock(PyThread_type_lock)


cdef enum:
    # A stopped thread may have a lock that the capture needs. So all go on again if the capture
    # has run no Python code in this many waits.
    PATIENCE = 4
    WAIT_MICROSECONDS = 500_000
    MOST_TURNS = 100

cdef bint HAS_MONITORING = PY_VERSION_HEX >= 0x030C0000
# The identifiers of sys.monitoring that are not set aside for a kind of tool.
cdef tuple SPARE_TOOLS = (4, 3)

# No thread is stopped while it holds this, so it also guards whatever else a capture needs.
LOCK = RLock()
cdef Standstill current = None

# A child would keep the pins for ever, so a fork waits until they are gone.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire,
        after_in_parent=LOCK.release,
        after_in_child=LOCK.release,
    )


@cython.final
cdef class Standstill:
    """Use it in a `with` block, with the collector paused. Threads that start later run freely."""

    cdef PyThreadState* looker
    cdef uint64_t progress  # counts the looker's signs of life
    cdef PyThread_type_lock gate  # locked while `is_holding`
    cdef bint is_holding
    cdef int waiting  # threads at the gate
    cdef set threads  # the identifiers of the others
    cdef dict codes  # what they are running, by identity
    cdef object tool
    cdef dict tracers  # on 3.11: by thread, the address of the trace function that ours replaced
    cdef list stepped  # on 3.11: the frames that were made to report each instruction

    def __cinit__(self):
        self.threads, self.codes, self.tracers, self.stepped = set(), {}, {}, []
        self.gate = PyThread_allocate_lock()
        if not self.gate:
            raise MemoryError

    def __dealloc__(self):
        if self.gate:
            PyThread_free_lock(self.gate)

    def __enter__(self):
        global current
        LOCK.acquire()
        if current is not None:  # a signal handler or a finalizer has interrupted this thread
            LOCK.release()
            raise UsageError("This thread is in the middle of another look. Ask again after it.")
        current = self
        try:
            self.stop_threads()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception):
        global current
        try:
            current = None
            self.resume_threads()
            self.let_threads_run()
        finally:
            LOCK.release()

    cdef int stop_threads(self) except -1:
        cdef PyThreadState* thread = first_thread()
        self.looker = PyThreadState_Get()
        self.is_holding = PyThread_acquire_lock_timed(self.gate, 0, False)
        while thread:
            if thread != self.looker:
                self.add_thread(thread)
            thread = PyThreadState_Next(thread)
        return self.monitor() if HAS_MONITORING and self.threads else 0

    cdef int add_thread(self, PyThreadState* thread) except -1:
        cdef ts_frame* frame = ts_innermost_frame(thread)
        self.threads.add(PyThreadState_GetID(thread))
        while frame:
            code = <object>ts_read_frame(frame).code
            self.codes[id(code)] = code
            frame = ts_calling_frame(frame)
        if not HAS_MONITORING:
            self.trace(thread)
            self.step_through(PyThreadState_GetFrame(thread))
        return 0

    cdef int resume_threads(self) except -1:
        if not self.is_holding:
            return 0
        self.is_holding = False
        PyThread_release_lock(self.gate)
        if self.tool is not None:
            return self.stop_monitoring()
        cdef PyThreadState* thread = first_thread()
        while thread:
            self.stop_tracing(thread)
            thread = PyThreadState_Next(thread)
        while self.stepped:
            self.stepped.pop().f_trace_opcodes = False
        return 0

    cdef int let_threads_run(self) except -1:
        """Or the next look could stop them again before they had the GIL, and so for ever."""
        for _ in range(MOST_TURNS):
            if not self.waiting:
                break
            time.sleep(0.001)
        return 0

    cdef int wait(self, PyThreadState* thread) except -1:
        cdef int stalls = 0
        if thread == self.looker:
            self.progress += 1
            return self.stop_tracing(thread)
        while self.is_holding and PyThreadState_GetID(thread) in self.threads:
            before = self.looker_position()
            if not HAS_MONITORING:
                self.trace(self.looker)
            self.waiting += 1
            with nogil:
                if PyThread_acquire_lock_timed(self.gate, WAIT_MICROSECONDS, False):
                    PyThread_release_lock(self.gate)
            self.waiting -= 1
            stalls = stalls + 1 if self.is_holding and self.looker_position() == before else 0
            if stalls == PATIENCE:
                self.resume_threads()
        return 0

    cdef tuple looker_position(self):
        """At a debugger's prompt, the looker reports no events, and only its line moves."""
        cdef ts_frame* frame = ts_innermost_frame(self.looker)
        return self.progress, <uintptr_t>frame, ts_read_frame(frame).line if frame else 0

    # CPython 3.12 and later

    cdef int monitor(self) except -1:
        monitoring, events = sys.monitoring, sys.monitoring.events
        spare = [tool for tool in SPARE_TOOLS if monitoring.get_tool(tool) is None]
        if not spare:
            return self.resume_threads()
        monitoring.use_tool_id(spare[0], "tensorscope")
        self.tool = spare[0]
        for event in (events.PY_START, events.PY_RESUME, events.INSTRUCTION):
            monitoring.register_callback(self.tool, event, on_monitored_event)
        monitoring.set_events(self.tool, events.PY_START | events.PY_RESUME)
        for code in self.codes.values():
            monitoring.set_local_events(self.tool, code, events.INSTRUCTION)
        return 0

    cdef int stop_monitoring(self) except -1:
        monitoring = sys.monitoring
        monitoring.set_events(self.tool, 0)
        for code in self.codes.values():
            monitoring.set_local_events(self.tool, code, 0)
        monitoring.free_tool_id(self.tool)
        return 0

    # CPython 3.11

    cdef int trace(self, PyThreadState* thread) except -1:
        cdef Py_tracefunc previous = (<Tracing*>thread).c_tracefunc
        if previous != on_traced_event:
            self.tracers[PyThreadState_GetID(thread)] = <uintptr_t>previous
            set_tracer(thread, on_traced_event)
        return 0

    cdef int stop_tracing(self, PyThreadState* thread) except -1:
        if (<Tracing*>thread).c_tracefunc == on_traced_event:
            set_tracer(thread, <Py_tracefunc><uintptr_t>self.tracers[PyThreadState_GetID(thread)])
        return 0

    cdef int step_through(self, PyFrameObject* new_reference) except -1:
        if new_reference:
            frame = <object>new_reference
            Py_DECREF(<PyObject*>new_reference)
            if not frame.f_trace_opcodes:
                self.stepped.append(frame)
                frame.f_trace_opcodes = True
        return 0


cdef PyThreadState* first_thread() noexcept:
    return PyInterpreterState_ThreadHead(PyInterpreterState_Get())


cdef void set_tracer(PyThreadState* thread, Py_tracefunc tracer) noexcept:
    # Leaving is what makes the thread's evaluation loop notice.
    PyThreadState_EnterTracing(thread)
    (<Tracing*>thread).c_tracefunc = tracer
    PyThreadState_LeaveTracing(thread)


cdef int wait_for_looker() except -1:
    cdef Standstill awaited = None
    # By the time that this thread has the GIL again, the next look may have begun.
    while current is not None and current is not awaited:
        awaited = current
        awaited.wait(PyThreadState_Get())
    return 0


def on_monitored_event(code, offset):
    wait_for_looker()


cdef int on_traced_event(
    PyObject* argument, PyFrameObject* frame, int event, PyObject* detail
) except -1:
    wait_for_looker()
    # The event belongs to the debugger or the coverage tool that the thread had, if any.
    cdef Tracing* thread = <Tracing*>PyThreadState_Get()
    if not thread.c_tracefunc or thread.c_tracefunc == on_traced_event:
        return 0
    if event == PyTrace_OPCODE and not (<object>frame).f_trace_opcodes:
        return 0
    return thread.c_tracefunc(thread.c_traceobj, frame, event, detail)


def is_standing():
    """Whether other threads are being kept from running Python code."""
    return current is not None and current.is_holding


def stopped_code():
    """The code of all the functions that the other threads are in the middle of."""
    return [] if current is None else list(current.codes.values())
