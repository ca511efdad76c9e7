ctypedef void (*Action)(void* subject) noexcept


# Lives inside its subject, so that deferring it allocates nothing and cannot fail.
cdef struct Task:
    Action action
    void* subject
    Task* next


cdef bint gil_held() noexcept nogil
cdef bint try_now(Task* task) noexcept nogil
cdef void defer(Task* task) noexcept nogil
cdef void run_deferred() noexcept
