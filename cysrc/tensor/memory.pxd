cdef enum:
    ALIGNMENT = 64


cdef struct Block:
    void* allocation  # NULL when there is none
    char* data
    Py_ssize_t nbytes


cdef Block allocate_block(Py_ssize_t nbytes, bint zeroed) except *
cdef void free_block(Block* block) noexcept nogil
