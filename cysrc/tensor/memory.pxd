cdef enum:
    ALIGNMENT = 64


ctypedef void (*Release)(void* allocation) noexcept nogil


cdef enum Answer:
    DECLINED  # the ordinary allocator is to be used
    GRANTED
    REFUSED  # as if memory had run out


# Is offered each allocation first, under the GIL. If it grants one, it sets `data` to zeroed memory
# that is aligned to ALIGNMENT, and `release` to what frees that, from any thread.
ctypedef Answer (*Interceptor)(size_t nbytes, void** data, Release* release) noexcept nogil


cdef struct Block:
    void* allocation  # NULL when there is none
    Release release
    char* data
    Py_ssize_t nbytes


cdef Block allocate_block(Py_ssize_t nbytes, bint zeroed) except *
cdef Interceptor set_interceptor(Interceptor interceptor) noexcept
cdef void free_block(Block* block) noexcept nogil
