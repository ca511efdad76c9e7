# distutils: language = c++
# distutils: sources = cysrc/track/frames.c
"""What an audit's child process does natively: fail allocations, count, and report a crash."""

from cpython.object cimport PyObject
from libc.signal cimport SIGKILL
from libc.stdint cimport uint64_t, uintptr_t
from libcpp.utility cimport pair
from libcpp.vector cimport vector
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap

from tensorscope._native.tensor cimport memory
from tensorscope._native.track.slots cimport Hook

from types import FrameType


cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject* value)
    void Py_SET_REFCNT(PyObject* value, Py_ssize_t count)


cdef extern from "<sys/prctl.h>":
    enum:
        PR_SET_CHILD_SUBREAPER
        PR_SET_PDEATHSIG

    int prctl(int option, unsigned long value)


cdef extern from "failures.hpp" namespace "tensorscope":
    cdef cppclass NativeStack:
        vector[uintptr_t] addresses() except +


cdef extern from "track/frames.h":
    bint ts_is_called_natively(object frame)


cdef extern from "failures.hpp" namespace "tensorscope::failures":
    const size_t kMostRequests

    cdef cppclass Request:
        uint64_t key
        size_t nbytes
        vector[pair[uintptr_t, int]] python_stack
        NativeStack native_stack

    cdef struct Plan:
        bint surveys, has_fired
        uint64_t key
        size_t nbytes, to_skip

    vector[Request] requests
    vector[pair[uintptr_t, uintptr_t]] audited_code
    size_t count_live_bytes()
    void hook_python()
    object call_with(Plan* plan, function, tuple args, dict kwargs)
    void* tensor_alloc(size_t nbytes, size_t alignment) nogil
    void libc_free(void* data) noexcept nogil

    # Of the hooks, only the addresses are needed here.
    void numpy_malloc "tensorscope::failures::NumPy::malloc"()
    void numpy_calloc "tensorscope::failures::NumPy::calloc"()
    void numpy_realloc "tensorscope::failures::NumPy::realloc"()
    void numpy_free()
    void torch_alloc()
    void torch_free()
    void libc_malloc()
    void libc_calloc()
    void libc_realloc()
    void* next_numpy_malloc "tensorscope::failures::NumPy::next.malloc"
    void* next_numpy_calloc "tensorscope::failures::NumPy::next.calloc"
    void* next_numpy_realloc "tensorscope::failures::NumPy::next.realloc"
    void* next_numpy_free
    void* next_torch_alloc
    void* next_torch_free


cdef extern from "last_words.hpp" namespace "tensorscope::last_words":
    cdef cppclass Words:
        NativeStack stack
        size_t refused_address

    void leave_in(Words* memory)


# Behind the tracker and in front of the guard.
cdef int DEPTH = 1

ALLOCATOR_HOOKS = {
    "numpy": {
        "free": Hook.create(<void*>numpy_free, &next_numpy_free, DEPTH),
        "realloc": Hook.create(<void*>numpy_realloc, &next_numpy_realloc, DEPTH),
        "malloc": Hook.create(<void*>numpy_malloc, &next_numpy_malloc, DEPTH),
        "calloc": Hook.create(<void*>numpy_calloc, &next_numpy_calloc, DEPTH),
    },
    "torch": {
        "free": Hook.create(<void*>torch_free, &next_torch_free, DEPTH),
        "alloc": Hook.create(<void*>torch_alloc, &next_torch_alloc, DEPTH),
    },
}

# These call the C library themselves, for the reason that watch.pyx gives.
cdef void* next_unused

# For import slots: these in the audited libraries, and `free` in every library.
MALLOC_HOOKS = {
    "malloc": Hook.create(<void*>libc_malloc, &next_unused, DEPTH),
    "calloc": Hook.create(<void*>libc_calloc, &next_unused, DEPTH),
    "realloc": Hook.create(<void*>libc_realloc, &next_unused, DEPTH),
}
FREE_HOOK = Hook.create(<void*>libc_free, &next_unused, DEPTH)

MOST_REQUESTS = kMostRequests


cdef memory.Answer intercept(size_t nbytes, void** data, memory.Release* release) noexcept nogil:
    data[0], release[0] = tensor_alloc(nbytes, memory.ALIGNMENT), libc_free
    return memory.REFUSED if data[0] == NULL else memory.GRANTED


def hook_allocators(audited_ranges):
    """Python's and `ts.Tensor`'s, for good. Each range is the addresses of an audited library."""
    global audited_code
    audited_code = audited_ranges
    hook_python()
    memory.set_interceptor(intercept)


def live_bytes():
    """Of the buffers that have been allocated since the hooks went in."""
    return count_live_bytes()


cdef class AllocationFailure:
    """Fails the allocation that has this key and size, and follows `earlier` others like it."""

    cdef size_t earlier
    cdef Plan plan

    def __init__(self, uint64_t key, size_t nbytes, size_t earlier):
        self.plan.key, self.plan.nbytes, self.earlier = key, nbytes, earlier

    @property
    def has_fired(self):
        return self.plan.has_fired

    def call(self, function, tuple args not None, dict kwargs not None):
        self.plan.to_skip, self.plan.has_fired = self.earlier, False
        return call_with(&self.plan, function, args, kwargs)


def call_surveying(function, tuple args not None, dict kwargs not None):
    """Call a function, and keep its allocations for `take_requests`."""
    cdef Plan plan
    plan.surveys, plan.has_fired = True, False
    return call_with(&plan, function, args, kwargs)


def take_requests():
    """(key, nbytes, Python stack, native stack) for each surveyed allocation, in order."""
    cdef Request* each
    taken = []
    for index in range(requests.size()):
        each = &requests[index]
        native_stack = tuple(each.native_stack.addresses())
        taken.append((each.key, each.nbytes, each.python_stack, native_stack))
    requests.clear()
    return taken


def reference_counts(list values not None):
    return [Py_REFCNT(<PyObject*>value) for value in values]


def add_references(value, Py_ssize_t count):
    """Never dropped, so that an over-release shows as a figure instead of freeing the value."""
    Py_SET_REFCNT(<PyObject*>value, Py_REFCNT(<PyObject*>value) + count)


def is_called_natively(frame):
    if type(frame) is not FrameType:
        raise TypeError("expected a frame")
    return ts_is_called_natively(frame)


def bind_to_parent():
    """Die with the thread that forked this process, and adopt orphaned descendants."""
    prctl(PR_SET_PDEATHSIG, SIGKILL)
    prctl(PR_SET_CHILD_SUBREAPER, 1)


cdef class CrashRecord:
    """Memory that a child shares with its parent, for the native stack of its crash."""

    cdef Words* shared

    def __cinit__(self):
        cdef void* page = mmap(
            NULL, sizeof(Words), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0
        )
        if page == MAP_FAILED:
            raise MemoryError
        self.shared = <Words*>page

    def __dealloc__(self):
        if self.shared != NULL:
            munmap(self.shared, sizeof(Words))

    def fill_on_crash(self):
        """For the child, which must keep this object alive."""
        leave_in(self.shared)

    def stack(self):
        return tuple(self.shared.stack.addresses())

    def refused_address(self):
        """If it died of an access that the memory's protection forbids, where. Otherwise 0."""
        return self.shared.refused_address
