# The header explains these.

from libc.stdint cimport int64_t, uint64_t


cdef extern from "tensorscope_count.h" nogil:
    ctypedef enum ts_kind:
        TS_MANUAL
        TS_HELD

    enum:
        TS_MOST
        TS_REFUSED

    ctypedef struct ts_count:
        uint64_t word

    uint64_t ts_load(uint64_t* word)
    bint ts_replace(uint64_t* word, uint64_t* seen, uint64_t desired)
    uint64_t ts_add(uint64_t* word, int64_t amount)

    int64_t ts_field(uint64_t word, ts_kind kind)
    int64_t ts_total(uint64_t word)
    int64_t ts_increments(ts_count* count, uint64_t word)
    int64_t ts_take(ts_count* count, ts_kind kind)
    int64_t ts_give_back(ts_count* count, ts_kind kind)
