# distutils: language = c++
# distutils: sources = cysrc/track/frames.c
"""Python's side of the table of live blocks. Importing it hooks nothing.

Everything is copied out under the table's lock, and only then turned into Python objects.
"""

from cpython.object cimport PyTypeObject
from cython.operator cimport dereference
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libcpp.map cimport map
from libcpp.memory cimport unique_ptr
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from tensorscope._native.track.slots cimport Hook, slot_at


cdef extern from "Python.h":
    PyTypeObject PyCode_Type


cdef extern from "frames.h":
    bint ts_can_read_frames()


cdef extern from "live_blocks.hpp" namespace "tensorscope":
    cdef cppclass Text:
        pass

    Text text_of(str text) except +
    str str_of(const Text& text)

    cdef cppclass Markers:
        vector[Text] libraries, cell_bodies

    cdef cppclass Line:
        Text file
        int number
        bint is_users
        Text function

    cdef enum Library:
        kTensorscope, kLibraryCount

    const char** kPackages

    cdef cppclass Block:
        uintptr_t key
        uint64_t nbytes, serial, site
        Library library

    cdef cppclass Event:
        Block block
        bint freed

    cdef struct Totals:
        uint64_t allocated, freed, peak, lost

    cdef cppclass Timeline:
        int64_t elapsed()
        int64_t span_width()
        vector[uint64_t] peaks() except +

    cdef cppclass Figures "tensorscope::Account":
        Figures(uint64_t min_bytes, size_t max_events, bint timeline, bint native) except +
        vector[pair[uint64_t, uint64_t]] shares_at_peak() except +
        Totals totals
        Timeline timeline

    cdef cppclass LiveBlocks:
        void open(Figures*) except +
        void close(Figures*)
        void set_paused(Figures*, bint)
        Figures* copy_of(Figures*) except +
        vector[Event] take_events(Figures*) except +
        size_t count_blocks()
        vector[Block] blocks() except +
        void forget_blocks(Library) except +
        void configure_sites(Markers, bint) except +
        map[Line, uint64_t] take_lines() except +
        vector[uint64_t] sweep_sites() except +
        void prepare_for_forks() except +

    LiveBlocks live "tensorscope::LiveBlocks::instance"
    void live_lines()  # only its address is needed here


cdef extern from "hooks.hpp" namespace "tensorscope::hooks" nogil:
    void* allocated(void* data, size_t nbytes, Library library)
    void freeing(void* data)

    # Only their addresses are needed here.
    void numpy_malloc()
    void numpy_calloc()
    void numpy_realloc()
    void numpy_free()
    void torch_alloc()
    void torch_free()
    void arrow_allocate()
    void arrow_reallocate()
    void arrow_free()
    void c_malloc()
    void c_calloc()
    void c_realloc()
    void c_aligned_alloc()
    void c_posix_memalign()
    void c_free()
    void code_dealloc()
    void* next_numpy_malloc
    void* next_numpy_calloc
    void* next_numpy_realloc
    void* next_numpy_free
    void* next_torch_alloc
    void* next_torch_free
    void* next_arrow_allocate
    void* next_arrow_reallocate
    void* next_arrow_free
    void* next_c_malloc
    void* next_c_calloc
    void* next_c_realloc
    void* next_c_aligned_alloc
    void* next_c_posix_memalign
    void* next_c_free
    void* next_code_dealloc


cdef extern from "tensorflow_hooks.hpp" namespace "tensorscope::hooks" nogil:
    cdef cppclass Method:
        const char* name
        void* hook
        void* next

    vector[Method] tensorflow_methods() except +


cdef dict hooks_for(vector[Method] methods):
    return {each.name.decode(): Hook.create(each.hook, each.next, DEPTH) for each in methods}


cdef tuple LIBRARIES = tuple([kPackages[index].decode() for index in range(<int>kLibraryCount)])

# In front of every other hook, so as to see the very memory that the library is given.
cdef int DEPTH = 0

# In the order in which to insert them: no block may be recorded while its free would go unseen.
HOOKS = {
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
    "tensorflow": hooks_for(tensorflow_methods()),
    "pyarrow": {
        "free": Hook.create(<void*>arrow_free, &next_arrow_free, DEPTH),
        "reallocate": Hook.create(<void*>arrow_reallocate, &next_arrow_reallocate, DEPTH),
        "allocate": Hook.create(<void*>arrow_allocate, &next_arrow_allocate, DEPTH),
    },
}
MALLOC_HOOKS = {
    "free": Hook.create(<void*>c_free, &next_c_free, DEPTH),
    "realloc": Hook.create(<void*>c_realloc, &next_c_realloc, DEPTH),
    "malloc": Hook.create(<void*>c_malloc, &next_c_malloc, DEPTH),
    "calloc": Hook.create(<void*>c_calloc, &next_c_calloc, DEPTH),
    "aligned_alloc": Hook.create(<void*>c_aligned_alloc, &next_c_aligned_alloc, DEPTH),
    "posix_memalign": Hook.create(<void*>c_posix_memalign, &next_c_posix_memalign, DEPTH),
}

# Sites are right only while this hook is in this slot.
CODE_DEALLOC_HOOK = Hook.create(<void*>code_dealloc, &next_code_dealloc, DEPTH)
CODE_DEALLOC_SLOT = slot_at(&PyCode_Type.tp_dealloc)


cdef void record_allocation(void* data, size_t nbytes) noexcept nogil:
    allocated(data, nbytes, kTensorscope)


cdef void record_free(void* data) noexcept nogil:
    freeing(data)


cdef void* live_lines_function() noexcept:
    return <void*>live_lines


cdef class Account:
    """Counts the blocks of `min_bytes` and more that are allocated from now until `close()`.

    With `max_events`, it also keeps up to that many allocations and frees for `take_events()`.
    With `native`, it counts the blocks of Arrow and of malloc too.
    """

    cdef unique_ptr[Figures] figures

    def __cinit__(
        self, uint64_t min_bytes, *, size_t max_events=0, bint timeline=False, bint native=False
    ):
        live.prepare_for_forks()
        self.figures.reset(new Figures(min_bytes, max_events, timeline, native))
        live.open(self.figures.get())

    def __dealloc__(self):
        live.close(self.figures.get())

    def close(self):
        live.close(self.figures.get())
        live.set_paused(self.figures.get(), True)

    def set_paused(self, bint paused):
        """Stop or restart the timeline's clock. Counting goes on."""
        live.set_paused(self.figures.get(), paused)

    def read(self):
        cdef Reading reading = Reading.__new__(Reading)
        reading.figures.reset(live.copy_of(self.figures.get()))
        return reading

    def take_events(self):
        """(freed, block) for each event since the last call, oldest first."""
        cdef vector[Event] events = live.take_events(self.figures.get())
        return [(event.freed, describe(event.block)) for event in events]


cdef class Reading:
    """An account at one moment."""

    cdef unique_ptr[Figures] figures

    def __init__(self):
        raise TypeError("a Reading comes from Account.read()")

    @property
    def totals(self):
        return dereference(self.figures).totals

    @property
    def seconds(self):
        return dereference(self.figures).timeline.elapsed() / 1e9

    def shares_at_peak(self):
        """(site number, bytes) for the blocks that were live at the peak."""
        return dereference(self.figures).shares_at_peak()

    def timeline(self):
        """The width of a span in seconds, and the highest level in each."""
        cdef Timeline* timeline = &dereference(self.figures).timeline
        return timeline.span_width() / 1e9, timeline.peaks()


cdef tuple describe(const Block& block):
    return block.serial, ~block.key, block.nbytes, LIBRARIES[<int>block.library], block.site


def live_blocks():
    """(serial, address, nbytes, library, site number) for each recorded block that is alive."""
    cdef vector[Block] blocks = live.blocks()
    return [describe(block) for block in blocks]


def count_blocks():
    return live.count_blocks()


def forget_blocks(libraries=LIBRARIES):
    for library in libraries:
        live.forget_blocks(<Library><int>LIBRARIES.index(library))


def configure_sites(libraries, cell_bodies):
    """Set the markers that user_line.hpp describes. Returns whether frames can be read at all."""
    cdef Markers markers
    cdef bint readable = ts_can_read_frames()
    for marker in libraries:
        markers.libraries.push_back(text_of(marker))
    for marker in cell_bodies:
        markers.cell_bodies.push_back(text_of(marker))
    live.configure_sites(markers, readable)
    return readable


def take_lines():
    """(site number, file, line, is the user's, innermost function) for each new site."""
    cdef map[Line, uint64_t] lines = live.take_lines()
    cdef Line line
    result = []
    for entry in lines:
        line = entry.first
        result.append(
            (entry.second, str_of(line.file), line.number, line.is_users, str_of(line.function))
        )
    return result


def sweep_sites():
    """The site numbers that a block or an open account still refers to."""
    return set(live.sweep_sites())
