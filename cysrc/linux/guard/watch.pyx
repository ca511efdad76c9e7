# distutils: language = c++
# distutils: sources = cysrc/track/frames.c
"""Python's side of the guard. Importing it hooks nothing.

Everything is copied out under the warden's lock, and only then turned into Python objects.
"""

from cpython.object cimport PyTypeObject
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uint64_t, uintptr_t
from libcpp.map cimport map
from libcpp.string cimport string
from libcpp.vector cimport vector

from tensorscope._native.tensor cimport memory
from tensorscope._native.track.slots cimport Hook, slot_at


cdef extern from "Python.h":
    PyTypeObject PyCode_Type

    ctypedef struct TypeSlots "PyTypeObject":
        void* tp_alloc
        void* tp_dealloc


cdef extern from "track/frames.h":
    bint ts_can_read_frames()


cdef extern from "warden.hpp" namespace "tensorscope":
    cdef cppclass Text:
        pass

    const char** kPackages

    Text text_of(str text) except +
    str str_of(const Text& text)

    cdef cppclass Markers:
        vector[Text] libraries

    cdef cppclass Line:
        Text file
        int number
        Text function

    cdef cppclass NativeStack:
        vector[uintptr_t] addresses() except +

    cdef cppclass Range:
        uintptr_t start, end

    cdef cppclass Layout:
        char* scalar_type
        int ndim
        Py_ssize_t* shape

    cdef cppclass Buffer:
        Range range
        int library
        Layout layout
        uint64_t allocated_at, freed_at
        bint is_live

    cdef cppclass Access:
        Buffer buffer
        bint is_write, is_exact
        uint64_t site
        NativeStack stack
        ptrdiff_t lowest, highest, second_highest

    cdef cppclass Release:
        string type_name, thread_name
        bint is_export, is_native_thread
        size_t nbytes, count
        uint64_t site
        NativeStack stack
        long thread_id

    cdef struct Counts:
        size_t guarded, near_mapping_limit, without_room, unrecorded

    cdef cppclass Incidents:
        Counts counts
        vector[Access] all_accesses() except +
        vector[Release] all_releases() except +

    cdef cppclass Warden:
        bint begin(size_t most_live, Markers, bint reads_frames) except +
        bint end()
        size_t live_count()
        bint still_lives(const Buffer&)
        Incidents take_incidents()
        map[Line, uint64_t] take_lines() except +

    Warden warden


# Of the hooks for slots, only the addresses are needed here.

cdef extern from "allocators.hpp" namespace "tensorscope::allocators" nogil:
    void* tensor_alloc(size_t nbytes, size_t alignment)
    void tensor_free(void* data) noexcept
    void numpy_malloc()
    void numpy_calloc()
    void numpy_realloc()
    void numpy_free()
    void torch_alloc()
    void torch_free()
    void code_dealloc()
    void* next_numpy_malloc
    void* next_numpy_calloc
    void* next_numpy_realloc
    void* next_numpy_free
    void* next_torch_alloc
    void* next_torch_free
    void* next_code_dealloc


cdef extern from "layouts.hpp" namespace "tensorscope::layouts":
    void watch(PyTypeObject* ndarray)
    void array_alloc()
    void array_dealloc()
    void* next_array_alloc
    void* next_array_dealloc


cdef extern from "copies.hpp" namespace "tensorscope::copies":
    void move()
    void fill()


cdef extern from "releases.hpp" namespace "tensorscope::releases":
    bint is_checking
    void run_deferred() except +
    void dealloc()
    void decref()
    void limited_decref()
    void buffer_release()
    void* next_dealloc
    void* next_decref
    void* next_limited_decref
    void* next_buffer_release


cdef extern from "traps.hpp" namespace "tensorscope::traps":
    void install_traps "tensorscope::traps::install"()
    void remove_traps "tensorscope::traps::remove"()
    void sigaction_behind_ours()


# Behind the tracker and the audit's faults, so that both see guarded buffers like any others.
cdef int DEPTH = 2

# These must stay for as long as any guarded buffer lives.
FREEING_HOOKS = {
    "numpy": {
        "free": Hook.create(<void*>numpy_free, &next_numpy_free, DEPTH),
        "realloc": Hook.create(<void*>numpy_realloc, &next_numpy_realloc, DEPTH),
    },
    "torch": {"free": Hook.create(<void*>torch_free, &next_torch_free, DEPTH)},
}
ALLOCATING_HOOKS = {
    "numpy": {
        "malloc": Hook.create(<void*>numpy_malloc, &next_numpy_malloc, DEPTH),
        "calloc": Hook.create(<void*>numpy_calloc, &next_numpy_calloc, DEPTH),
    },
    "torch": {"alloc": Hook.create(<void*>torch_alloc, &next_torch_alloc, DEPTH)},
}

# These call the C library themselves. What a slot held may be a stub in the executable, which
# leads through the executable's own slot and so back to the hook.
cdef void* next_unused

# For import slots, by symbol.
PAGE_HOOKS = {
    "memcpy": Hook.create(<void*>move, &next_unused, DEPTH),
    "memmove": Hook.create(<void*>move, &next_unused, DEPTH),
    "memset": Hook.create(<void*>fill, &next_unused, DEPTH),
    "sigaction": Hook.create(<void*>sigaction_behind_ours, &next_unused, DEPTH),
}
RELEASE_HOOKS = {
    "_Py_Dealloc": Hook.create(<void*>dealloc, &next_dealloc, DEPTH),
    "Py_DecRef": Hook.create(<void*>decref, &next_decref, DEPTH),
    "_Py_DecRef": Hook.create(<void*>limited_decref, &next_limited_decref, DEPTH),
    "PyBuffer_Release": Hook.create(<void*>buffer_release, &next_buffer_release, DEPTH),
}

# Sites are right only while this hook is in this slot.
CODE_DEALLOC_HOOK = Hook.create(<void*>code_dealloc, &next_code_dealloc, DEPTH)
CODE_DEALLOC_SLOT = slot_at(&PyCode_Type.tp_dealloc)

cdef Hook ARRAY_ALLOC_HOOK = Hook.create(<void*>array_alloc, &next_array_alloc, DEPTH)
cdef Hook ARRAY_DEALLOC_HOOK = Hook.create(<void*>array_dealloc, &next_array_dealloc, DEPTH)


cdef memory.Interceptor earlier_interceptor = NULL


cdef memory.Answer intercept(size_t nbytes, void** data, memory.Release* release) noexcept nogil:
    data[0] = tensor_alloc(nbytes, memory.ALIGNMENT)
    if data[0] == NULL:
        return memory.DECLINED
    release[0] = tensor_free
    return memory.GRANTED


def begin(size_t most_live, library_markers):
    """Guard up to `most_live` buffers at a time. Returns whether there is address space for any."""
    global earlier_interceptor, is_checking
    earlier_interceptor = memory.set_interceptor(intercept)
    cdef Markers markers
    for marker in library_markers:
        markers.libraries.push_back(text_of(marker))
    install_traps()
    is_checking = True
    return warden.begin(most_live, markers, ts_can_read_frames())


def end():
    global is_checking
    memory.set_interceptor(earlier_interceptor)
    is_checking = False
    if warden.end():
        remove_traps()
    run_deferred()


def count_live():
    return warden.live_count()


def watch_layouts(type ndarray not None):
    slot_at(&(<TypeSlots*>ndarray).tp_dealloc).insert(ARRAY_DEALLOC_HOOK)
    slot_at(&(<TypeSlots*>ndarray).tp_alloc).insert(ARRAY_ALLOC_HOOK)
    watch(<PyTypeObject*>ndarray)


def unwatch_layouts(type ndarray not None):
    watch(NULL)
    slot_at(&(<TypeSlots*>ndarray).tp_alloc).remove(ARRAY_ALLOC_HOOK)
    slot_at(&(<TypeSlots*>ndarray).tp_dealloc).remove(ARRAY_DEALLOC_HOOK)


def take_incidents():
    """The accesses, releases and counts since the last call, as `sanitize.incidents` names them."""
    run_deferred()
    cdef Incidents incidents = warden.take_incidents()
    cdef vector[Access] accesses = incidents.all_accesses()
    cdef vector[Release] releases = incidents.all_releases()
    return (
        [describe_access(accesses[i]) for i in range(accesses.size())],
        [describe_release(releases[i]) for i in range(releases.size())],
        incidents.counts,
    )


cdef dict describe_access(Access& access):
    cdef Layout* layout = &access.buffer.layout
    return dict(
        address=access.buffer.range.start if warden.still_lives(access.buffer) else None,
        nbytes=access.buffer.range.end - access.buffer.range.start,
        library=kPackages[<int>access.buffer.library].decode(),
        dtype=layout.scalar_type.decode(errors="replace"),
        shape=tuple([layout.shape[axis] for axis in range(layout.ndim)]),
        allocated_at=access.buffer.allocated_at,
        freed_at=access.buffer.freed_at,
        is_freed=not access.buffer.is_live,
        is_write=access.is_write,
        site=access.site,
        stack=tuple(access.stack.addresses()),
        lowest=access.lowest,
        highest=access.highest,
        second_highest=access.second_highest,
        is_exact=access.is_exact,
    )


cdef dict describe_release(Release& release):
    return dict(
        type_name=release.type_name.decode(errors="replace"),
        is_export=release.is_export,
        nbytes=release.nbytes,
        site=release.site,
        stack=tuple(release.stack.addresses()),
        thread_id=release.thread_id,
        thread_name=release.thread_name.decode(errors="replace"),
        is_native_thread=release.is_native_thread,
        times=release.count,
    )


def take_lines():
    """(site number, file, line, innermost function) for each new site."""
    cdef map[Line, uint64_t] lines = warden.take_lines()
    return [
        (entry.second, str_of(entry.first.file), entry.first.number, str_of(entry.first.function))
        for entry in lines
    ]
