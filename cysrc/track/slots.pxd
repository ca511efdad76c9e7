cdef class Hook:
    cdef void* function
    cdef void** next  # where `function` looks for the function to pass its call on to
    cdef int depth  # the hook with the least depth is called first

    @staticmethod
    cdef Hook create(void* function, void* next, int depth)


cdef class Slot:
    cdef void** address
    cdef void* original
    cdef list hooks  # in calling order

    cdef void* load(self) except? NULL
    cdef int store(self, void* function) except -1
    cdef int arrange(self, list hooks) except -1


cdef Slot slot_at(void* address, type kind=*)
