# cython: embedsignature=True, embedsignature.format=clinic
"""An intrusive count on a Python object.

There are two lifetimes. The count decides when the resource goes, and CPython decides when the
object does. A thread without the GIL cannot keep the object alive, so an object that loses its last
Python reference while it is still counted pins itself until it has been finalized.
"""

cimport cython
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF

from .count cimport TS_HELD, TS_MOST, ts_field, ts_increments, ts_load, ts_total
from .gil cimport defer, gil_held, try_now
from .history cimport (
    Entry,
    current_site,
    free_log,
    lock_log,
    new_entry,
    read_log,
    write_and_unlock,
)

from tensorscope.errors import OwnershipError, UsageError

from .errors import WrongTypeError
from .records import Counters


cdef extern from "Python.h":
    const int Py_tp_finalize
    Py_ssize_t Py_REFCNT(object target)
    bint PyObject_GC_IsFinalized(object target)
    void* PyType_GetSlot(PyTypeObject* cls, int slot)


cdef enum:
    EVENTS_IN_AN_ERROR = 12


@cython.no_gc_clear
cdef class RefCounted:
    """An object with an atomic count of its own, which starts at one: its creator's reference.

    The creator gives that back with `decref()`, or by dropping the object.
    """

    def __cinit__(self):
        if del_slot(type(self)) != del_slot(RefCounted):
            raise UsageError(f"{type(self).__name__} must define finalize() instead of __del__()")
        # Here and not in __init__, so that the count is sound wherever construction stops.
        self._count.word = 1
        self._creator_holds = True
        self._note("create", 0)

    def __init__(self):
        pass

    def __del__(self):
        if not is_being_collected(self):
            return
        if self._creator_holds:
            self._creator_holds = False
            if manual_count(self) and self._give_back(TS_MANUAL, "collect", 0) == 0:
                self._reach_zero()
        if self._held_for_life:
            self._held_for_life = False
            self._unhold("collect", 0)
        # Held references need no pin, which would make every cycle through a handle immortal.
        cdef uint64_t word = ts_load(&self._count.word)
        if not self._finalized and (ts_field(word, TS_MANUAL) or not ts_field(word, TS_HELD)):
            pin(self)

    def __dealloc__(self):
        free_log(self._log)

    def __reduce__(self):
        raise WrongTypeError(f"a {type(self).__name__} cannot be pickled or copied")

    def __repr__(self):
        return f"<{type(self).__name__}, refcount {self.count()}>"

    @property
    def refcount(self):
        """The number of references, of every kind."""
        return self.count()

    @property
    def counters(self):
        """The count, the total increfs and decrefs, and the live borrows and exports."""
        return counters_of(self)

    @property
    def history(self):
        """The latest 64 events that happened under `record_history()`, oldest first."""
        return read_log(self._log)

    def incref(self):
        """Take a reference, which keeps the object alive until a matching `decref()`."""
        site = current_site()
        forget_settled_increfs(self)
        if self._increfs is None:
            self._increfs = {}
        # Noted first, so that a failed allocation leaves the count as it was.
        cdef dict increfs = self._increfs
        increfs[site] = increfs.pop(site, 0) + 1
        if self._take(TS_MANUAL, "incref", 0) == TS_REFUSED:
            match_incref(increfs, site)
            self._refuse_incref()

    def decref(self):
        """Give back a reference from `incref()`, or the creator's. The last runs `finalize()`."""
        site = current_site()
        cdef int64_t left = self._give_back(TS_MANUAL, "decref", 0)
        if left == TS_REFUSED:
            self._refuse_decref()
        elif left == 0:
            self.free_native()
            finish(self)
        elif self._increfs:
            match_incref(self._increfs, site)
        else:
            self._creator_holds = False

    def finalize(self):
        """Override this. It runs once, under the GIL, when the count reaches zero."""

    cdef void free_native(self) noexcept nogil:
        pass

    cdef void drop_objects(self) noexcept:
        pass

    cdef int64_t count(self) noexcept nogil:
        return ts_total(ts_load(&self._count.word))

    cdef int _hold(self, const char* what, uint64_t handle) except -1:
        return self._refuse_incref() if self._take(TS_HELD, what, handle) == TS_REFUSED else 0

    cdef int _hold_for_life(self) except -1:
        if not self._held_for_life:
            self._hold("export", 0)
            self._held_for_life = True
        return 0

    cdef void _hold_as_creator(self) noexcept:
        """Turn a new object's only reference into a held one."""
        self._count.word = <uint64_t>1 << TS_HELD
        self._creator_holds = False

    cdef void _unhold(self, const char* what, uint64_t handle) noexcept nogil:
        if self._give_back(TS_HELD, what, handle) == 0:
            self._reach_zero()

    cdef int64_t _take(self, ts_kind kind, const char* what, uint64_t handle) noexcept nogil:
        if recording:
            return change_on_record(self, ts_take, kind, what, handle)
        return ts_take(&self._count, kind)

    cdef int64_t _give_back(self, ts_kind kind, const char* what, uint64_t handle) noexcept nogil:
        if recording:
            return change_on_record(self, ts_give_back, kind, what, handle)
        return ts_give_back(&self._count, kind)

    cdef void _note(self, const char* what, uint64_t handle) noexcept nogil:
        if recording:
            change_on_record(self, leave_as_is, TS_HELD, what, handle)

    cdef void _reach_zero(self) noexcept nogil:
        self.free_native()
        self._last_task.action = finish_task
        self._last_task.subject = <void*>self
        if not try_now(&self._last_task):
            if gil_held():
                pin(self)  # The task will outlast our caller's reference.
            defer(&self._last_task)

    cdef int _refuse_incref(self) except -1 with gil:
        if self.count():
            raise OwnershipError(f"a {type(self).__name__} can count only {TS_MOST:,} references")
        raise ownership_error(self, f"this {type(self).__name__} is gone: its count reached zero")

    cdef int _refuse_decref(self) except -1 with gil:
        problem = f"one decref() too many on this {type(self).__name__}"
        if self.count():
            problem += f": its count of {self.count()} belongs to handles, slices and exports"
        else:
            problem += ": its count is already zero"
        raise ownership_error(self, problem)


cdef inline void* del_slot(object cls) noexcept:
    return PyType_GetSlot(<PyTypeObject*>cls, Py_tp_finalize)


cdef inline bint is_being_collected(RefCounted target) noexcept:
    """False when Python code calls __del__ by hand. The collector marks an object beforehand."""
    return not target._pinned and (Py_REFCNT(target) == 1 or PyObject_GC_IsFinalized(target))


ctypedef int64_t (*Change)(ts_count* count, ts_kind kind) noexcept nogil


cdef int64_t leave_as_is(ts_count* count, ts_kind _kind) noexcept nogil:
    return ts_total(ts_load(&count.word))


cdef int64_t change_on_record(
    RefCounted target, Change change, ts_kind kind, const char* what, uint64_t handle
) noexcept nogil:
    """Count under the log's lock, so that the log has the changes in their true order."""
    cdef Entry entry = new_entry(what, handle)
    cdef Log* log = lock_log(&target._log)
    cdef int64_t count = change(&target._count, kind)
    entry.count = count
    write_and_unlock(NULL if count == TS_REFUSED else log, &entry)
    return count


cdef void pin(RefCounted target) noexcept with gil:
    if not target._pinned:
        target._pinned = True
        Py_INCREF(target)


cdef int finish(RefCounted target) except -1:
    target._finalized = True
    try:
        if not target._skips_finalize:
            target.finalize()
    finally:
        target.drop_objects()
        if target._pinned:
            target._pinned = False
            Py_DECREF(target)
    return 0


cdef void finish_task(void* subject) noexcept:
    cdef RefCounted target = <RefCounted>subject  # Our own reference, since the pin goes.
    finish(target)


cdef int64_t manual_count(RefCounted target) noexcept:
    return ts_field(ts_load(&target._count.word), TS_MANUAL)


cdef void forget_settled_increfs(RefCounted target) noexcept:
    """Native code gives references back without saying whose they were."""
    if manual_count(target) == 0:
        target._creator_holds = False
        target._increfs = None


cdef int match_incref(dict increfs, site) except -1:
    """Strike off the latest incref from the function at `site`, or failing that the latest."""
    unmatched = list(reversed(increfs))
    if not unmatched:
        return 0
    match = unmatched[0]
    for other in unmatched:
        if site and other and (other.file, other.function) == (site.file, site.function):
            match = other
            break
    if increfs.get(match, 0) > 1:
        increfs[match] -= 1
    else:
        increfs.pop(match, None)
    return 0


cdef object counters_of(RefCounted target):
    cdef uint64_t word = ts_load(&target._count.word)
    cdef int64_t increfs = ts_increments(&target._count, word)
    return Counters(
        refcount=ts_total(word),
        increfs=increfs,
        decrefs=1 + increfs - ts_total(word),
        borrows=target._borrows,
        exports=ts_load(&target._exports),
    )


cdef object ownership_error(RefCounted target, str problem):
    counters = counters_of(target)
    totals = f"created with 1, increfs: {counters.increfs}, decrefs: {counters.decrefs}"
    events = read_log(target._log)[-EVENTS_IN_AN_ERROR:]
    if not events:
        return OwnershipError(f"{problem} ({totals}; record_history() shows each)")
    return OwnershipError("\n  ".join([f"{problem} ({totals})", *map(str, events)]))
