# distutils: language = c++
"""Look for writes at the end of every line of Python, in every thread.

None of this runs Python code, so no other thread takes the GIL in the middle of a look.
"""

import sys
import threading

cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t, uint64_t
from libcpp.vector cimport vector

from tensorscope._native.watch.contents cimport Contents, Run


cdef extern from "Python.h":
    ctypedef struct PyFrameObject:
        pass

    ctypedef int (*Py_tracefunc)(PyObject*, PyFrameObject*, int, PyObject*) except -1

    ctypedef struct PyThreadState:
        Py_tracefunc c_tracefunc
        PyObject* c_traceobj

    int PyTrace_CALL, PyTrace_LINE, PyTrace_RETURN
    PyThreadState* PyThreadState_Get()
    uint64_t PyThreadState_GetID(PyThreadState*)
    int PyFrame_GetLineNumber(PyFrameObject*)
    void PyEval_SetTrace(Py_tracefunc, PyObject*)


cdef extern from "tracing.hpp" namespace "tensorscope":
    void set_trace_functions(Py_tracefunc, Py_tracefunc (*)(PyThreadState*) noexcept) except +


cdef enum:
    MOST_RANGES = 1024
    MOST_RECORDS = 20_000


@cython.final
cdef class Thread:
    cdef Py_tracefunc own_function  # such as a debugger's
    cdef unsigned long ident
    cdef int line  # of its innermost frame, since its last event
    cdef uint64_t events


cdef list watchers = []
cdef dict threads = {}  # by the identifier of their state
cdef dict threads_by_ident = {}
cdef Thread latest = None, previous = None  # whose events came last
cdef uint64_t latest_id = 0
cdef object earlier_hook = None


cdef Thread thread_of(PyThreadState* state):
    cdef Thread thread = threads.get(PyThreadState_GetID(state))
    if thread is None:
        thread = threads[PyThreadState_GetID(state)] = Thread()
    return thread


cdef int on_event(PyObject* own, PyFrameObject* frame, int event, PyObject* argument) except -1:
    global latest, latest_id, previous
    cdef PyThreadState* state = PyThreadState_Get()
    cdef Watcher watcher
    previous = latest
    if latest is None or PyThreadState_GetID(state) != latest_id:
        latest, latest_id = thread_of(state), PyThreadState_GetID(state)
        latest.ident = PyThread_get_thread_ident()
        threads_by_ident[latest.ident] = latest
    cdef Thread thread = latest
    if not watchers:
        kept = <object>own if own else None  # older Pythons drop theirs before they take it anew
        PyEval_SetTrace(thread.own_function, <PyObject*>kept if own else own)
    for watcher in watchers:
        watcher.has_looked = True
        watcher.look(thread, <object>frame, event)
    if event == PyTrace_RETURN:
        caller = (<object>frame).f_back
        thread.line = 0 if caller is None else PyFrame_GetLineNumber(<PyFrameObject*>caller)
    else:
        thread.line = PyFrame_GetLineNumber(frame)
    thread.events += 1
    return thread.own_function(own, frame, event, argument) if thread.own_function else 0


cdef Py_tracefunc put_in_front(PyThreadState* state) noexcept:
    if state.c_tracefunc != on_event:
        thread_of(state).own_function = state.c_tracefunc
    return on_event


cdef Py_tracefunc take_out(PyThreadState* state) noexcept:
    if state.c_tracefunc != on_event:
        return state.c_tracefunc
    return thread_of(state).own_function


def trace_new_thread(frame, event, argument):
    """`threading` makes this the trace function of each thread that it starts."""
    sys.settrace(earlier_hook)
    cdef PyThreadState* state = PyThreadState_Get()
    cdef Thread thread = thread_of(state)
    if watchers:
        thread.own_function = state.c_tracefunc
        own = <object>state.c_traceobj if state.c_traceobj else None
        PyEval_SetTrace(on_event, <PyObject*>NULL if own is None else <PyObject*>own)
    return None if earlier_hook is None else earlier_hook(frame, event, argument)


@cython.final
cdef class Record:
    """What one place wrote."""

    cdef readonly int64_t times
    cdef readonly list ranges
    cdef readonly size_t instruction

    cdef int add(self, int64_t start, int64_t end) except -1:
        cdef int64_t gap = 0
        self.ranges.append((start, end))
        if len(self.ranges) > MOST_RANGES:
            self.ranges = merged(self.ranges, 0)
            while len(self.ranges) > MOST_RANGES // 2:
                gap = 4 * gap + 8
                self.ranges = merged(self.ranges, gap)
        return 0


cpdef list merged(ranges, int64_t gap=0):
    """Sorted ranges, in which those that are at most `gap` apart have become one."""
    cdef list found = []
    for start, end in sorted(ranges):
        if found and start <= found[-1][1] + gap:
            found[-1] = found[-1][0], max(found[-1][1], end)
        else:
            found.append((start, end))
    return found


@cython.final
cdef class Watcher:
    """Gathers `records`, each under a key of three parts.

    The first says how the writer is known: "fault" from its own page fault, "line" because its line
    has just run without a break, or "switch" where several threads have run since the last look.
    The second is the likeliest place, and the third has the other threads' places. A place is
    (file, line, the innermost frame's code, that frame's line, whether the file is the user's).

    `counters` and `anchors` are native callables. A counter's value changes with each write, and an
    anchor's if the memory is freed or moved.
    """

    cdef readonly dict records
    cdef readonly object moved_at  # the place at which an anchor changed
    cdef readonly bint has_lost_records, was_displaced
    cdef bint has_looked
    cdef Contents contents
    cdef vector[Run] compared
    cdef object traps, take_windows
    cdef list counters, counts, anchors, anchored
    cdef tuple library_markers
    cdef dict users_files
    cdef dict last_writes  # by thread: how many events it had had, and its record

    def __init__(self, Contents contents not None, compared, traps, counters, anchors, markers):
        self.contents, self.traps, self.library_markers = contents, traps, tuple(markers)
        self.take_windows = tuple if traps is None else traps.take
        self.compared = compared
        self.counters, self.counts = list(counters), [each() for each in counters]
        self.anchors, self.anchored = list(anchors), [each() for each in anchors]
        self.records, self.users_files, self.last_writes = {}, {}, {}

    def start(self):
        global earlier_hook, latest, watchers
        if not watchers:
            earlier_hook, latest = threading.gettrace(), None
            threading.settrace(trace_new_thread)
        watchers = [*watchers, self]
        set_trace_functions(on_event, put_in_front)
        if self.traps is not None:
            self.traps.set()

    def stop(self):
        global watchers
        if self not in watchers:
            return
        try:
            # At a debugger's prompt there are no events, as that is within a trace function.
            self.was_displaced = PyThreadState_Get().c_tracefunc != on_event or not self.has_looked
            if self.was_displaced:
                self.look(Thread(), None, PyTrace_CALL)
        finally:
            self.let_go()
            watchers = [each for each in watchers if each is not self]
            if not watchers:
                set_trace_functions(on_event, take_out)
                forget_threads()
                if threading.gettrace() is trace_new_thread:
                    threading.settrace(earlier_hook)

    cdef int let_go(self) except -1:
        if self.traps is not None:
            self.traps.lift()
        self.take_windows, self.counters, self.anchors = tuple, [], []
        self.compared.clear()
        return 0

    cdef int look(self, Thread thread, frame, int event) except -1:
        cdef Py_ssize_t index
        cdef size_t span
        cdef Run changed
        cdef list found = None  # each with a range, a thread if one is known, and an instruction
        if self.has_moved():
            self.let_go()
            self.moved_at = self.own_place(thread, frame, event)
            return 0
        windows = self.take_windows()
        if windows:
            found = self.read_windows(windows)
        for span in range(self.compared.size()):
            changed = self.contents.changes_within(
                self.compared[span].first, self.compared[span].second
            )
            if changed.second:
                found = found or []
                found.append((changed.first, changed.second, 0, 0))
        for index in range(len(self.counters)):
            count = self.counters[index]()
            if count != self.counts[index]:
                self.counts[index], found = count, found or []
                found.append((0, 0, 0, 0))
        if found:
            self.blame(found, thread, self.own_place(thread, frame, event))
        return 0

    cdef bint has_moved(self) except -1:
        cdef Py_ssize_t index
        try:
            for index in range(len(self.anchors)):
                if self.anchors[index]() != self.anchored[index]:
                    return True
        except Exception:  # such as a tensor that no longer has a storage
            return True
        return False

    cdef list read_windows(self, windows):
        cdef Run changed
        cdef list found = []
        for start, end, first, last, ident, instruction in windows:
            changed = self.contents.changes_within(start, end)
            if not self.contents.overlaps(first, last):
                first, last = changed.first, changed.second
            elif instruction and not changed.second:
                last = end  # on a page that is not compared, the write may have gone on
            elif instruction:
                first, last = min(first, changed.first), changed.second
            if first < last:
                found.append((first, last, ident, instruction))
        return found

    cdef int blame(self, list found, Thread thread, own) except -1:
        cdef Thread other
        cdef Record record
        cdef dict frames = sys._current_frames()
        frames.pop(PyThread_get_thread_ident(), None)
        for start, end, ident, instruction in found:
            if ident == thread.ident != 0:
                record = self.count(thread, ("fault", own, ()))
            elif ident in frames:
                other = threads_by_ident.setdefault(ident, Thread())
                record = self.count(other, ("fault", self.place(frames[ident], 0), ()))
            else:
                record = self.guess(thread, own, frames)
            if record is not None and start < end:
                record.add(start, end)
                record.instruction = record.instruction or instruction
        return 0

    cdef Record guess(self, Thread thread, own, dict frames):
        """Comparing does not show who wrote, and a library's own threads run no Python."""
        cdef Thread other
        for other in [thread, *self.last_writes]:
            events, record, how = self.last_writes.get(other, (None, None, None))
            if events == other.events and (other is thread or how == "fault"):
                if other is thread or other.ident in frames:
                    return record
        places = {ident: self.place(frame, 0) for ident, frame in frames.items()}
        rivals = [place for place in places.values() if place[4]]
        if previous is None or previous is thread or previous.ident not in places:
            return self.count(thread, ("line", own, tuple(rivals)))
        first = places[previous.ident]
        rivals = [own, *[place for place in rivals if place is not first]]
        return self.count(Thread(), ("switch", first, tuple(rivals)))

    cdef Record count(self, Thread thread, tuple key):
        """A line counts once each time that it runs, however many signs its write leaves."""
        events, last, _ = self.last_writes.get(thread, (None, None, None))
        cdef Record record = last if events == thread.events else self.records.get(key)
        if record is None:
            if len(self.records) >= MOST_RECORDS:
                self.has_lost_records = True
                return None
            record = self.records[key] = Record()
            record.ranges = []
        record.times += events != thread.events
        if thread.ident:
            self.last_writes[thread] = thread.events, record, key[0]
        return record

    cdef object own_place(self, Thread thread, frame, int event):
        """Where the thread was just before this event."""
        if frame is not None and event == PyTrace_CALL:
            frame = frame.f_back
        return self.place(frame, thread.line if event == PyTrace_LINE else 0)

    cdef tuple place(self, innermost, int line):
        if innermost is None:
            return "", 0, None, 0, False
        line = line or PyFrame_GetLineNumber(<PyFrameObject*>innermost)
        code, frame = innermost.f_code, innermost
        while frame is not None and not self.is_users(frame.f_code.co_filename):
            frame = frame.f_back
        if frame is None or frame is innermost:
            return code.co_filename, line, code, line, frame is not None
        return frame.f_code.co_filename, frame.f_lineno or 0, code, line, True

    cdef bint is_users(self, file) except -1:
        if file not in self.users_files:
            self.users_files[file] = not any([marker in file for marker in self.library_markers])
        return self.users_files[file]


cdef int forget_threads() except -1:
    """A thread's own function is kept, in case another tool puts ours back."""
    cdef Thread thread
    for key, thread in list(threads.items()):
        if not thread.own_function:
            del threads[key]
    threads_by_ident.clear()
    return 0
