"""What glibc's allocator has freed but not returned to the system."""


cdef extern from "dlfcn.h":
    void* RTLD_DEFAULT
    void* dlsym(void* handle, const char* name)


# Looked up at run time, since musl has neither function and glibc before 2.33 lacks mallinfo2.
cdef struct Statistics:
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost

ctypedef Statistics (*Mallinfo)() noexcept nogil
ctypedef int (*Trim)(size_t) noexcept nogil


def used_and_free_bytes():
    """None if the allocator does not tell. Pages that it has given back still count as free."""
    cdef Mallinfo mallinfo2 = <Mallinfo>dlsym(RTLD_DEFAULT, "mallinfo2")
    if not mallinfo2:
        return None
    cdef Statistics now = mallinfo2()
    return now.uordblks + now.hblkhd, now.fordblks


def trim():
    cdef Trim malloc_trim = <Trim>dlsym(RTLD_DEFAULT, "malloc_trim")
    if malloc_trim:
        with nogil:
            malloc_trim(0)
