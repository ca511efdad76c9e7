# distutils: language = c++
"""The highest resident memory over a stretch of time, from samples."""

from libc.stdint cimport uint64_t


cdef extern from "sampler.hpp" namespace "tensorscope":
    cdef cppclass Thread "tensorscope::Sampler":
        Thread() except +
        bint is_ours()
        uint64_t resident_bytes()
        uint64_t peak()
        void restart(bint)


cdef class Sampler:
    """Its thread ends with it. Raises RuntimeError if that cannot be started."""

    cdef Thread* thread

    def __cinit__(self):
        self.thread = new Thread()

    def __dealloc__(self):
        if self.thread and self.thread.is_ours():
            del self.thread

    def now(self):
        """Unlike reading a file in Python, this does not wait for the GIL behind busy threads."""
        return self.thread.resident_bytes()

    def peak(self):
        return self.thread.peak() if self.thread.is_ours() else 0

    def restart(self, *, bint paused):
        if self.thread.is_ours():
            self.thread.restart(paused)
