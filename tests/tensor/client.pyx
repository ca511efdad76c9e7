"""An extension as a user would write it, with threads that Python has never heard of."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_SetName
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    PyThread_type_lock,
)
from libc.stdint cimport uint32_t
from libc.stdlib cimport atexit, calloc, free

from tensorscope.tensor cimport Buffer, RefCounted, Tensor, decref, incref, try_decref, try_incref


def take(RefCounted target not None):
    incref(target)


def give_back(RefCounted target not None):
    decref(target)


def give_back_without_gil(RefCounted target not None):
    with nogil:
        decref(target)


def take_all(RefCounted target not None):
    cdef long taken = 0
    while try_incref(target):
        taken += 1
    return taken


def give_back_all(RefCounted target not None):
    while try_decref(target):
        pass


def first_byte(Buffer buffer not None):
    incref(buffer)
    byte = buffer.data[0]
    decref(buffer)
    return byte


def double_in_place(Tensor tensor not None):
    """For contiguous float64. Returns whether it saw itself as the only owner."""
    cdef Tensor borrowed = tensor.borrow()
    cdef double* values = <double*>borrowed.mutable_data()
    for position in range(borrowed.size):
        values[position] *= 2
    return borrowed.refcount_is_one()


cdef class Resource(RefCounted):
    cdef readonly int frees

    cdef void free_native(self) noexcept nogil:
        self.frees += 1


cdef struct Managed:  # the head of DLManagedTensorVersioned
    uint32_t version[2]
    void* context
    void (*deleter)(Managed*) noexcept nogil


cdef struct Job:
    void* target
    Managed* managed
    long pairs
    long refusals
    PyThread_type_lock gate
    PyThread_type_lock running


cdef void work(void* argument) noexcept nogil:
    cdef Job* job = <Job*>argument
    PyThread_acquire_lock(job.gate, WAIT_LOCK)
    if job.managed != NULL:
        job.managed.deleter(job.managed)
    else:
        for _ in range(job.pairs):
            job.refusals += not try_incref(<RefCounted>job.target)
            job.refusals += not try_decref(<RefCounted>job.target)
        job.refusals += not try_decref(<RefCounted>job.target)
    PyThread_release_lock(job.running)


cdef class Worker:
    """A native thread that takes a reference or a capsule, and lets go once it is started."""

    cdef Job* job

    def __init__(self, target, long pairs=0):
        self.job = <Job*>calloc(1, sizeof(Job))
        if isinstance(target, RefCounted):
            incref(target)
            self.job.target = <void*>target
        else:
            self.job.managed = <Managed*>PyCapsule_GetPointer(target, "dltensor_versioned")
            PyCapsule_SetName(target, "used_dltensor_versioned")
        self.job.pairs = pairs
        self.job.gate = new_held_lock()
        self.job.running = new_held_lock()
        PyThread_start_new_thread(work, self.job)

    def start(self):
        PyThread_release_lock(self.job.gate)

    def join(self):
        """Waits while holding the GIL. Returns the number of refused calls."""
        PyThread_acquire_lock(self.job.running, WAIT_LOCK)
        refusals = self.job.refusals
        PyThread_free_lock(self.job.gate)
        PyThread_free_lock(self.job.running)
        free(self.job)
        return refusals

    def run(self):
        self.start()
        return self.join()

    def run_after_python_exits(self):
        global last_job
        last_job = self.job
        atexit(run_last_job)


cdef Job* last_job


cdef void run_last_job() noexcept nogil:
    PyThread_release_lock(last_job.gate)
    PyThread_acquire_lock(last_job.running, WAIT_LOCK)


cdef PyThread_type_lock new_held_lock() noexcept:
    cdef PyThread_type_lock lock = PyThread_allocate_lock()
    PyThread_acquire_lock(lock, WAIT_LOCK)
    return lock
