# distutils: language = c++
"""Page traps for a watch. Importing this hooks nothing."""

cimport cython
from libc.stdint cimport uintptr_t
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

from tensorscope._native.track.slots cimport Hook


cdef extern from "pages.hpp" namespace "tensorscope::pages":
    cdef struct Span:
        uintptr_t start, end

    cdef struct Window:
        Span open, written
        unsigned long thread
        uintptr_t instruction

    cdef cppclass Trap:
        vector[Span] spans, filled
        vector[Window] taken
        atomic[bint] has_windows
        bint has_lost_writes

    bint is_trapped(const Span&)
    void set_trap "tensorscope::pages::set"(Trap&) except +
    void lift(Trap&)
    void stay_in_front()
    void take(Trap&)


cdef extern from "filling_calls.hpp" namespace "tensorscope::filling_calls":
    void on_read()
    void on_pread()
    void on_readv()
    void on_preadv()
    void on_preadv2()
    void on_recv()
    void on_recvfrom()
    void on_recvmsg()
    void on_fread()


cdef void* next_unused  # the hooks call the C library themselves


cdef Hook hook(void* function):
    return Hook.create(function, &next_unused, 0)


# For import slots, by symbol.
FILLING_HOOKS = {
    "read": hook(<void*>on_read),
    "pread": hook(<void*>on_pread),
    "pread64": hook(<void*>on_pread),
    "readv": hook(<void*>on_readv),
    "preadv": hook(<void*>on_preadv),
    "preadv64": hook(<void*>on_preadv),
    "preadv2": hook(<void*>on_preadv2),
    "preadv64v2": hook(<void*>on_preadv2),
    "recv": hook(<void*>on_recv),
    "recvfrom": hook(<void*>on_recvfrom),
    "recvmsg": hook(<void*>on_recvmsg),
    "fread": hook(<void*>on_fread),
}


def is_watched(uintptr_t start, uintptr_t end):
    return is_trapped(Span(start, end))


@cython.final
cdef class PageTraps:
    """Both lists are sorted, and `filled` has the pages that hold nothing but the target."""

    cdef Trap trap

    def __init__(self, spans, filled):
        for start, end in spans:
            self.trap.spans.push_back(Span(start, end))
        for start, end in filled:
            self.trap.filled.push_back(Span(start, end))

    def __dealloc__(self):
        lift(self.trap)

    def set(self):
        set_trap(self.trap)

    def lift(self):
        lift(self.trap)

    @property
    def has_lost_writes(self):
        return self.trap.has_lost_writes

    def take(self):
        """Close the open windows. Gives each one's pages, written bytes, thread and instruction."""
        stay_in_front()
        if not self.trap.has_windows.load():
            return ()
        take(self.trap)
        cdef vector[Window] windows = self.trap.taken  # a finaliser may let another thread take
        return [
            (w.open.start, w.open.end, w.written.start, w.written.end, w.thread, w.instruction)
            for w in windows
        ]
