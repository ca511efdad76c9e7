"""What malloc and Python's own allocator say of themselves. malloc may be a preloaded one."""

from libc.stdint cimport uint64_t
from libc.stdio cimport FILE, fclose
from libc.stdlib cimport free
from posix.stdio cimport open_memstream


cdef extern from "dlfcn.h":
    ctypedef struct Dl_info:
        void* dli_fbase

    void* RTLD_DEFAULT
    void* dlsym(void* handle, const char* name)
    int dladdr(void* address, Dl_info* info)


# Looked up at run time, since musl has none of these.
ctypedef int (*MallocInfo)(int options, FILE* stream) noexcept nogil
ctypedef int (*ObjectStatistics)(FILE* stream) noexcept
ctypedef int (*Trim)(size_t) noexcept nogil
ctypedef int (*TcmallocProperty)(const char* name, size_t* value) noexcept nogil
ctypedef void (*TcmallocRelease)() noexcept nogil
ctypedef int (*Mallctl)(const char*, void* old, size_t* size, void* new, size_t) noexcept nogil


cdef void* of_malloc(const char* name) noexcept:
    """A function of the library that provides malloc, and not of one's private allocator."""
    cdef Dl_info provider, owner
    cdef void* function = dlsym(RTLD_DEFAULT, name)
    # In Debian's Python, which is not relocatable, the address of malloc itself is that of a stub.
    cdef void* sibling = dlsym(RTLD_DEFAULT, "malloc_usable_size")
    if function and dladdr(sibling, &provider) and dladdr(function, &owner):
        return function if provider.dli_fbase == owner.dli_fbase else NULL
    return NULL


def preloaded_figures():
    """The bytes in use and those free but resident, or None unless tcmalloc or jemalloc says."""
    cdef void* tcmalloc = of_malloc("MallocExtension_GetNumericProperty")
    cdef Mallctl jemalloc = <Mallctl>of_malloc("mallctl")
    if tcmalloc:
        return tcmalloc_figures(<TcmallocProperty>tcmalloc)
    return jemalloc_figures(jemalloc) if jemalloc else None


def glibc_report():
    """What `malloc_info` writes, or nothing if malloc is not glibc's."""
    cdef Capture capture = Capture()
    if of_malloc("gnu_get_libc_version"):
        (<MallocInfo>dlsym(RTLD_DEFAULT, "malloc_info"))(0, capture.stream)
    return capture.text()


def python_report():
    """What `sys._debugmallocstats` writes of small objects, or nothing if they come from malloc."""
    cdef Capture capture = Capture()
    cdef void* write = dlsym(RTLD_DEFAULT, "_PyObject_DebugMallocStats")
    if write:
        (<ObjectStatistics>write)(capture.stream)
    return capture.text()


cdef class Capture:
    cdef FILE* stream
    cdef char* data
    cdef size_t size

    def __cinit__(self):
        self.stream = open_memstream(&self.data, &self.size)
        if not self.stream:
            raise MemoryError

    def __dealloc__(self):
        if self.stream:
            fclose(self.stream)
        free(self.data)

    cdef str text(self):
        fclose(self.stream)
        self.stream = NULL
        return self.data[:self.size].decode() if self.data else ""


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
