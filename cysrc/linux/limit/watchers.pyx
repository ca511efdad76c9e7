# distutils: language = c++
# distutils: sources = cysrc/track/frames.c
"""Python's side of the fuse and of the record, which share one meter. Importing hooks nothing."""

import os

from cpython.pystate cimport PyThreadState, PyThreadState_Get
from libc.stdint cimport int64_t
from libcpp.string cimport string
from libcpp.vector cimport vector

from tensorscope._native.track.recorder cimport live_lines_function
from tensorscope._native.track.slots cimport Hook


cdef extern from "pthread.h":
    int pthread_atfork(void* before, void* in_parent, void (*in_child)() noexcept)


cdef extern from "hooks.hpp" namespace "tensorscope":
    cdef cppclass Text:
        pass

    Text text_of(str text) except +
    str str_of(const Text& text)

    cdef cppclass Markers:
        vector[Text] libraries

    cdef cppclass Line:
        Text file
        int number

    cdef cppclass Term:
        string path, word
        int64_t factor

    cdef cppclass Gauge:
        string source
        int64_t limit, margin, base
        vector[Term] terms

    cdef cppclass Level:
        string source
        int64_t used, limit, room

    cdef cppclass Meter:
        Meter() except +
        void set_gauges(vector[Gauge]) except +
        void measure_children() except +
        Level read() except +

    cdef cppclass Stop:
        Line line
        Level level
        int64_t requested

    cdef cppclass Stops:
        Stops() except +
        void take()

        @staticmethod
        object new_raise_callback()

    cdef cppclass Protected:
        Markers markers
        Text own_folder
        vector[Text] files
        vector[unsigned long] threads
        unsigned long main_thread
        int wake_signal

    cdef cppclass Fuse:
        Fuse(Meter&) except +
        void arm(Protected) except +
        void disarm() nogil
        void excuse_growth() except +
        void set_idle(bint)

    Fuse* fuse "tensorscope::Fuse::instance"
    Stops* stops "tensorscope::Stops::instance"
    object (*explain_function "tensorscope::Stops::explain")(const Stop&, object)


cdef extern from "hooks.hpp" namespace "tensorscope::fused":
    size_t kImpossible
    void hook_python()
    void unhook_python()

    # Only their addresses are needed here.
    void numpy_malloc()
    void torch_alloc()
    void* next_numpy_malloc
    void* next_torch_alloc


cdef extern from "scribe.hpp" namespace "tensorscope":
    cdef cppclass ScribeThread "tensorscope::Scribe":
        ScribeThread(int, Meter&, Markers, void*) except +
        void name_file(Text, int, int, bint) except +
        void follow(PyThreadState*, int, Text) except +
        int error()

    void close_memory "tensorscope::RunningLine::close_memory"()


# In front of the tracker's and the guard's hooks, which are to see only what is allocated.
cdef int DEPTH = -1

HOOKS = {
    "numpy": {"malloc": Hook.create(<void*>numpy_malloc, &next_numpy_malloc, DEPTH)},
    "torch": {"alloc": Hook.create(<void*>torch_alloc, &next_torch_alloc, DEPTH)},
}
IMPOSSIBLE_SIZE = kImpossible  # which torch's error quotes when it has been refused
on_raise = Stops.new_raise_callback()

cdef Meter* meter
cdef object explainer = None


# A child has none of the threads that may have held the old locks.
cdef void start_afresh() noexcept:
    global meter, fuse, stops
    close_memory()
    meter, stops = new Meter(), new Stops()
    fuse = new Fuse(meter[0])


cdef object explain(const Stop& stop, error):
    cdef Level level = stop.level
    limit = level.source.decode(), level.limit, max(level.room, 0)
    return explainer(error, str_of(stop.line.file), stop.line.number, limit, stop.requested)


explain_function = explain
start_afresh()
pthread_atfork(NULL, NULL, start_afresh)


cdef Markers markers_for(libraries) except *:
    cdef Markers markers
    for marker in libraries:
        markers.libraries.push_back(text_of(marker))
    return markers


def set_gauges(gauges):
    cdef vector[Gauge] converted
    cdef Gauge gauge
    cdef Term term
    for each in gauges:
        gauge.source, gauge.limit = each.source.encode(), each.nbytes
        gauge.margin, gauge.base = each.margin, each.base
        gauge.terms.clear()
        for path, word, factor in each.terms:
            term.path, term.word, term.factor = os.fsencode(path), word.encode(), factor
            gauge.terms.push_back(term)
        converted.push_back(gauge)
    meter.set_gauges(converted)


def used_bytes():
    """Of the process and its descendants, without the pages of mapped data files."""
    meter.measure_children()
    return meter.read().used


def arm(explain, *, libraries, own_folder, files, threads, main_thread, wake_signal):
    """Start the fuse, or change what fuse.hpp calls its protected code.

    `explain` is given an exception, the file and line of its stop, the limit as (source, bytes,
    room) and the bytes that were refused. It returns the exception to raise instead, or None.
    """
    global explainer
    cdef Protected code
    code.markers, code.own_folder = markers_for(libraries), text_of(own_folder)
    for file in files:
        code.files.push_back(text_of(file))
    code.threads, code.main_thread, code.wake_signal = threads, main_thread, wake_signal
    explainer = explain
    fuse.arm(code)
    hook_python()


def disarm():
    unhook_python()
    with nogil:
        fuse.disarm()


def excuse_growth():
    fuse.excuse_growth()


def set_idle(bint is_idle):
    """While no cell runs and nothing grows, the fuse looks less often."""
    fuse.set_idle(is_idle)


cdef class Uninterrupted:
    """Wraps a context manager. A late stop would otherwise strike as its `__exit__` begins."""

    cdef object manager

    def __init__(self, manager):
        self.manager = manager

    def __enter__(self):
        return self.manager.__enter__()

    def __exit__(self, *exception):
        stops.take()
        return self.manager.__exit__(*exception)


cdef class Scribe:
    """Writes the record to a descriptor until `close()`. A forked child must only drop it.

    Raises RuntimeError if the file cannot be written, or no thread can be started.
    """

    cdef ScribeThread* thread

    def __cinit__(self, int file, libraries):
        self.thread = new ScribeThread(
            file, meter[0], markers_for(libraries), live_lines_function()
        )

    def close(self):
        del self.thread
        self.thread = NULL

    def name_file(self, str file, int cell, int lines_above=0, bint is_generated=False):
        """`lines_above` is negative for code that a cell ran but does not contain."""
        if self.thread:
            self.thread.name_file(text_of(file), cell, lines_above, is_generated)

    def follow(self, int cell, str cell_id):
        """Record the calling thread's line from now on."""
        if self.thread:
            self.thread.follow(PyThreadState_Get(), cell, text_of(cell_id))

    def rest(self):
        if self.thread:
            self.thread.follow(NULL, 0, text_of(""))

    @property
    def errno(self):
        """Why the last write failed, or 0."""
        return self.thread.error() if self.thread else 0
