"""What malloc has freed but not returned to the system: glibc's, or a preloaded one."""

from libc.stdint cimport uint64_t


cdef extern from "dlfcn.h":
    ctypedef struct Dl_info:
        void* dli_fbase

    void* RTLD_DEFAULT
    void* dlsym(void* handle, const char* name)
    int dladdr(void* address, Dl_info* info)


# Looked up at run time, since musl has none of these and glibc before 2.33 lacks mallinfo2.
cdef struct Statistics:
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost

ctypedef Statistics (*Mallinfo)() noexcept nogil
ctypedef int (*Trim)(size_t) noexcept nogil
ctypedef int (*TcmallocProperty)(const char* name, size_t* value) noexcept nogil
ctypedef void (*TcmallocRelease)() noexcept nogil
ctypedef int (*Mallctl)(const char*, void* old, size_t* size, void* new, size_t) noexcept nogil


cdef void* of_malloc(const char* name) noexcept:
    """A function of the library that provides malloc, and not of one's private allocator."""
    cdef Dl_info provider, owner
    cdef void* function = dlsym(RTLD_DEFAULT, name)
    if function and dladdr(dlsym(RTLD_DEFAULT, "malloc"), &provider) and dladdr(function, &owner):
        return function if provider.dli_fbase == owner.dli_fbase else NULL
    return NULL


def used_and_free_bytes():
    """None if the allocator does not tell. Pages that glibc has given back still count as free."""
    cdef void* tcmalloc = of_malloc("MallocExtension_GetNumericProperty")
    cdef Mallctl jemalloc = <Mallctl>of_malloc("mallctl")
    cdef Mallinfo mallinfo2 = <Mallinfo>dlsym(RTLD_DEFAULT, "mallinfo2")
    cdef Statistics now
    if tcmalloc:
        return tcmalloc_figures(<TcmallocProperty>tcmalloc)
    if jemalloc:
        return jemalloc_figures(jemalloc)
    if not mallinfo2:
        return None
    now = mallinfo2()
    return now.uordblks + now.hblkhd, now.fordblks


cdef tuple tcmalloc_figures(TcmallocProperty get):
    cdef size_t used, heap, returned
    if not (
        get("generic.current_allocated_bytes", &used)
        and get("generic.heap_size", &heap)
        and get("tcmalloc.pageheap_unmapped_bytes", &returned)
    ):
        return None
    return used, heap - min(heap, used + returned)


cdef tuple jemalloc_figures(Mallctl control):
    cdef uint64_t epoch = 1  # writing it refreshes the figures
    cdef size_t used, metadata, resident, size = sizeof(size_t)
    if (
        control("epoch", NULL, NULL, &epoch, sizeof(epoch))
        or control("stats.allocated", &used, &size, NULL, 0)
        or control("stats.metadata", &metadata, &size, NULL, 0)
        or control("stats.resident", &resident, &size, NULL, 0)
    ):
        return None
    return used, resident - min(resident, used + metadata)


def trim():
    cdef TcmallocRelease tcmalloc = <TcmallocRelease>of_malloc("MallocExtension_ReleaseFreeMemory")
    cdef Mallctl jemalloc = <Mallctl>of_malloc("mallctl")
    cdef Trim malloc_trim = <Trim>dlsym(RTLD_DEFAULT, "malloc_trim")
    with nogil:
        if tcmalloc:
            tcmalloc()
        elif jemalloc:
            jemalloc("thread.tcache.flush", NULL, NULL, NULL, 0)
            jemalloc("arena.4096.purge", NULL, NULL, NULL, 0)  # that number means all arenas
        elif malloc_trim:
            malloc_trim(0)
