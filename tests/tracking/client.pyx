"""Uses the native interfaces as another of tensorscope's modules would."""

from libc.stdlib cimport free, malloc

from tensorscope._native.track.recorder cimport record_allocation, record_free
from tensorscope._native.track.slots cimport Hook


cdef extern from *:
    """
    #include <stdlib.h>
    static void* (*next_malloc)(void*, size_t);
    static void* refusing_malloc(void* context, size_t nbytes) {
        return nbytes == 123456 ? NULL : next_malloc(context, nbytes);
    }
    static int (*next_getpid)(void);
    static int getpid_plus_one(void) { return next_getpid() + 1; }
    """
    void* next_malloc
    void refusing_malloc()
    void* next_getpid
    void getpid_plus_one()


REFUSING_MALLOC = Hook.create(<void*>refusing_malloc, &next_malloc, 1)
PLUS_ONE = Hook.create(<void*>getpid_plus_one, &next_getpid, 1)


def allocate(size_t nbytes):
    cdef void* data
    with nogil:
        data = malloc(nbytes)
        record_allocation(data, nbytes)
    return <size_t>data


def release(size_t address):
    with nogil:
        record_free(<void*>address)
        free(<void*>address)
