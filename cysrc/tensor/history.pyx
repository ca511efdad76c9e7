"""A bounded log of events for each object, which any thread can write."""

from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from libc.stdlib cimport calloc, free

from .gil cimport gil_held

import contextlib
import os

from . import records


cdef extern from "Python.h":
    void* PyEval_GetFrame()
    unsigned long PyThread_get_thread_ident() nogil


# C globals outlive the module's dictionary, and objects die after that has been cleared.
cdef object Site = records.Site
cdef str CONTEXTLIB = contextlib.ExitStack.close.__code__.co_filename

# A thread without the GIL cannot let go of a site that it overwrites, so sites are kept for good.
cdef dict sites = {}

# Guards every log. Its holder never waits for the GIL.
cdef PyThread_type_lock lock


def _renew_lock():
    global lock
    lock = PyThread_allocate_lock()
    if lock == NULL:
        raise MemoryError


_renew_lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def start_recording():
    global recording
    recording += 1


def stop_recording():
    global recording
    recording -= 1


cdef object current_site():
    """The Python line that this thread is running, or None. An ExitStack acts for its user."""
    cdef void* innermost = PyEval_GetFrame()
    if innermost == NULL:
        return None
    frame = <object>innermost
    while frame.f_code.co_filename == CONTEXTLIB and frame.f_back is not None:
        frame = frame.f_back
    place = (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
    site = sites.get(place)
    if site is None:
        site = sites.setdefault(place, tuple.__new__(Site, place))
    return site


cdef PyObject* interned_site() noexcept with gil:
    cdef PyObject* kind
    cdef PyObject* error
    cdef PyObject* traceback
    PyErr_Fetch(&kind, &error, &traceback)
    site = current_site()
    PyErr_Restore(kind, error, traceback)
    return NULL if site is None else <PyObject*>site


cdef Entry new_entry(const char* what, uint64_t handle) noexcept nogil:
    cdef Entry entry
    entry.what = what
    entry.count = 0
    entry.handle = handle
    entry.thread = PyThread_get_thread_ident()
    entry.gil_held = gil_held()
    entry.site = interned_site() if entry.gil_held else NULL
    return entry


cdef Log* lock_log(Log** slot) noexcept nogil:
    """Take the lock and return the slot's log, which is NULL if there is no memory for one."""
    PyThread_acquire_lock(lock, WAIT_LOCK)
    if slot[0] == NULL:
        slot[0] = <Log*>calloc(1, sizeof(Log))
    return slot[0]


cdef void write_and_unlock(Log* log, Entry* entry) noexcept nogil:
    if log != NULL:
        log.entries[log.written % LOG_LENGTH] = entry[0]
        log.written += 1
    PyThread_release_lock(lock)


cdef tuple read_log(Log* log):
    if log == NULL:
        return ()
    PyThread_acquire_lock(lock, WAIT_LOCK)
    cdef Log copy = log[0]
    PyThread_release_lock(lock)

    cdef uint64_t position
    cdef uint64_t oldest = copy.written - min(copy.written, <uint64_t>LOG_LENGTH)
    return tuple([
        as_event(&copy.entries[position % LOG_LENGTH]) for position in range(oldest, copy.written)
    ])


cdef object as_event(Entry* entry):
    return records.Event(
        what=entry.what.decode("ascii"),
        refcount=entry.count,
        handle=entry.handle if entry.handle else None,
        thread=entry.thread,
        gil_held=entry.gil_held,
        site=None if entry.site == NULL else <object>entry.site,
    )


cdef void free_log(Log* log) noexcept nogil:
    # A thread that has given its reference back may still be writing that down.
    if log != NULL:
        PyThread_acquire_lock(lock, WAIT_LOCK)
        free(log)
        PyThread_release_lock(lock)
