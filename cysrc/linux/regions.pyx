# distutils: language = c++
"""The process's mappings and what is resident in each, as the kernel counts it."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport strtoull
from libc.string cimport memchr, strncmp


cdef extern from "<sys/mman.h>":
    int mincore(void* start, size_t length, unsigned char* states)


cdef extern from "<unistd.h>":
    int getpagesize()


cdef extern from "<string.h>":
    void* memmem(const void* text, size_t length, const void* part, size_t part_length)


cdef enum:
    # Asking costs a system call, and so small a buffer is seldom untouched.
    SMALLEST_ASKED = 256 * 1024
    PAGES_AT_ONCE = 16384


def parse_regions(bytes smaps not None):
    """[start, end, path, is reserved, resident, anonymous, lazily freed] for each run of mappings.

    A run has one path and no gap. It is "reserved" if it was mapped with MAP_NORESERVE.
    """
    cdef const char* line = smaps
    cdef const char* end = line + len(smaps)
    cdef const char* line_end
    cdef char* rest
    cdef uint64_t start = 0, stop = 0, resident = 0, anonymous = 0, lazy = 0
    cdef list runs = [], run = None
    path = b""
    while line < end:
        line_end = <const char*>memchr(line, ord("\n"), end - line)
        if not line_end:
            break
        if not ord("A") <= line[0] <= ord("Z"):
            start = strtoull(line, &rest, 16)
            stop = strtoull(rest + 1, NULL, 16)
            path = b"".join(line[:line_end - line].split(None, 5)[5:])
        elif strncmp(line, "Rss:", 4) == 0:
            resident = 1024 * strtoull(line + 4, NULL, 10)
        elif strncmp(line, "Anonymous:", 10) == 0:
            anonymous = 1024 * strtoull(line + 10, NULL, 10)
        elif strncmp(line, "LazyFree:", 9) == 0:
            lazy = 1024 * strtoull(line + 9, NULL, 10)
        elif strncmp(line, "VmFlags:", 8) == 0 and memmem(line, line_end - line, b" rd", 3):
            is_reserved = memmem(line, line_end - line, b" nr", 3) != NULL
            if run is None or run[1:4] != [start, path, is_reserved]:
                run = [start, stop, path, is_reserved, 0, 0, 0]
                runs.append(run)
            run[1] = stop
            run[4:] = [run[4] + resident, run[5] + anonymous, run[6] + lazy]
        line = line_end + 1
    return runs


def sum_by_region(
    const uint64_t[::1] starts not None,
    const uint64_t[::1] addresses not None,
    const uint64_t[::1] sizes not None,
    const uint32_t[::1] origins not None,
    const uint8_t[::1] wanted not None,
):
    """The size and the resident bytes of the buffers of wanted origins, by the region of each.

    The regions are given by their sorted starts. An address before the first gets the key -1.
    """
    cdef Py_ssize_t index, low, high, middle, last = -2
    cdef uint64_t nbytes = 0, resident = 0
    totals = {}
    for index in range(addresses.shape[0]):
        if not wanted[origins[index]]:
            continue
        low, high = 0, starts.shape[0]
        while low < high:
            middle = (low + high) // 2
            if starts[middle] <= addresses[index]:
                low = middle + 1
            else:
                high = middle
        if low - 1 != last:
            totals[last] = nbytes, resident
            last = low - 1
            nbytes, resident = totals.get(last, (0, 0))
        nbytes += sizes[index]
        resident += resident_bytes(addresses[index], sizes[index])
    totals[last] = nbytes, resident
    del totals[-2]
    return totals


cdef uint64_t resident_bytes(uintptr_t address, uint64_t nbytes) noexcept:
    cdef unsigned char states[PAGES_AT_ONCE]
    cdef size_t page = getpagesize(), index, count
    cdef uintptr_t at = address - address % page, end = address + nbytes
    cdef uint64_t missing = 0
    if nbytes < SMALLEST_ASKED or not address:
        return nbytes
    while at < end:
        count = min((end - at + page - 1) // page, <size_t>PAGES_AT_ONCE)
        if mincore(<void*>at, count * page, states) == 0:
            for index in range(count):
                missing += 0 if states[index] & 1 else page
        at += count * page
    return nbytes - min(missing, nbytes)
