from libc.stdint cimport int64_t, uint64_t

from .count cimport TS_MANUAL, TS_REFUSED, ts_count, ts_give_back, ts_kind, ts_take
from .gil cimport Task
from .history cimport Log, recording


cdef class RefCounted:
    cdef ts_count _count
    cdef uint64_t _exports  # atomic
    cdef Py_ssize_t _borrows
    cdef Log* _log
    cdef Task _last_task
    cdef dict _increfs  # Python's unmatched calls of incref(): Site to number, latest last
    cdef bint _creator_holds  # the first reference has not been given back
    cdef bint _held_for_life  # one held reference lasts as long as the Python object
    cdef bint _pinned  # holds a Python reference to itself
    cdef bint _finalized
    cdef bint _skips_finalize  # known not to override it
    cdef object __weakref__

    # Subclasses override these two. At zero, `free_native` runs at once, on the thread that let
    # go. Then, under the GIL, come `finalize` and `drop_objects`.
    cdef void free_native(self) noexcept nogil
    cdef void drop_objects(self) noexcept

    cdef int64_t count(self) noexcept nogil

    # References that decref cannot take. Their holder must also keep the Python object alive.
    cdef int _hold(self, const char* what, uint64_t handle) except -1
    cdef int _hold_for_life(self) except -1
    cdef void _hold_as_creator(self) noexcept
    cdef void _unhold(self, const char* what, uint64_t handle) noexcept nogil

    cdef int64_t _take(self, ts_kind kind, const char* what, uint64_t handle) noexcept nogil
    cdef int64_t _give_back(self, ts_kind kind, const char* what, uint64_t handle) noexcept nogil
    cdef void _note(self, const char* what, uint64_t handle) noexcept nogil
    cdef void _reach_zero(self) noexcept nogil
    cdef int _refuse_incref(self) except -1 with gil
    cdef int _refuse_decref(self) except -1 with gil


cdef inline bint try_incref(RefCounted target) noexcept nogil:
    """Take a reference. False if the count is zero or full. Never waits for the GIL."""
    if recording:
        return target._take(TS_MANUAL, "native incref", 0) != TS_REFUSED
    return ts_take(&target._count, TS_MANUAL) != TS_REFUSED


cdef inline bint try_decref(RefCounted target) noexcept nogil:
    """Give a reference back. False if that is one too many. Never waits for the GIL."""
    cdef int64_t left
    if recording:
        left = target._give_back(TS_MANUAL, "native decref", 0)
    else:
        left = ts_give_back(&target._count, TS_MANUAL)
    if left == 0:
        target._reach_zero()
    return left != TS_REFUSED


cdef inline int incref(RefCounted target) except -1 nogil:
    """Like try_incref, but a refusal takes the GIL and raises OwnershipError."""
    return 0 if try_incref(target) else target._refuse_incref()


cdef inline int decref(RefCounted target) except -1 nogil:
    """Like try_decref, but a refusal takes the GIL and raises OwnershipError."""
    return 0 if try_decref(target) else target._refuse_decref()
