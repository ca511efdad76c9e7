from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t


cdef enum:
    LOG_LENGTH = 64


cdef struct Entry:
    const char* what  # a string literal
    int64_t count
    uint64_t handle  # 0 where no handle took part
    unsigned long thread
    bint gil_held
    PyObject* site  # interned, or NULL


# One object's latest events, as a ring.
cdef struct Log:
    uint64_t written
    Entry entries[LOG_LENGTH]


# The number of open `record_history` blocks.
cdef int recording

cdef object current_site()
cdef Entry new_entry(const char* what, uint64_t handle) noexcept nogil
cdef Log* lock_log(Log** slot) noexcept nogil
cdef void write_and_unlock(Log* log, Entry* entry) noexcept nogil
cdef tuple read_log(Log* log)
cdef void free_log(Log* log) noexcept nogil
