# cython: embedsignature=True, embedsignature.format=clinic
"""Aligned blocks of memory, and their process-wide totals."""

from libc.stdint cimport uint64_t, uintptr_t
from libc.stdlib cimport calloc, free, malloc

from tensorscope._native.track.recorder cimport record_allocation, record_free

from .count cimport ts_add, ts_load

from tensorscope.errors import OutOfMemoryError

from .records import BufferTotals


cdef extern from * nogil:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    #include <unistd.h>
    #endif

    /* NumPy asks for huge pages from 4 MiB on. Without them we would be slower on the same loop. */
    static void prefer_huge_pages(char *start, size_t nbytes) {
    #ifdef MADV_HUGEPAGE
        size_t to_next_page = -(uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
        if (nbytes >= 4 << 20) {
            madvise(start + to_next_page, nbytes - to_next_page, MADV_HUGEPAGE);
        }
    #endif
    }
    """
    void prefer_huge_pages(char* start, size_t nbytes)


cdef uint64_t live_bytes = 0  # atomic, since any thread frees
cdef uint64_t peak_bytes = 0
cdef uint64_t allocations = 0
cdef Interceptor current_interceptor = NULL


def buffer_totals():
    """The memory that Buffers have allocated in this process. Foreign memory is not counted."""
    return BufferTotals(ts_load(&live_bytes), peak_bytes, allocations)


cdef Interceptor set_interceptor(Interceptor interceptor) noexcept:
    """Returns the previous one. NULL means none."""
    global current_interceptor
    cdef Interceptor previous = current_interceptor
    current_interceptor = interceptor
    return previous


cdef Block allocate_block(Py_ssize_t nbytes, bint zeroed) except *:
    global peak_bytes, allocations
    cdef Block block = Block(NULL, free, NULL, nbytes)
    cdef size_t padded = <size_t>nbytes + ALIGNMENT - 1
    cdef Answer answer = DECLINED
    if current_interceptor != NULL:
        answer = current_interceptor(nbytes, &block.allocation, &block.release)
    if answer == DECLINED:
        # Aligning by hand is portable, and keeps calloc's untouched zero pages.
        block.allocation = calloc(padded, 1) if zeroed else malloc(padded)
    if answer == REFUSED or block.allocation == NULL:
        raise OutOfMemoryError(f"cannot allocate {nbytes:,} bytes")
    block.data = <char*>block.allocation + -<uintptr_t>block.allocation % ALIGNMENT
    prefer_huge_pages(block.data, nbytes)
    peak_bytes = max(peak_bytes, ts_add(&live_bytes, nbytes))
    allocations += 1
    record_allocation(block.data, nbytes)
    return block


cdef void free_block(Block* block) noexcept nogil:
    if block.allocation != NULL:
        record_free(block.data)
        block.release(block.allocation)
        block.allocation = NULL
        ts_add(&live_bytes, -block.nbytes)
