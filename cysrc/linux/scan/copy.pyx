# distutils: language = c++
"""Python's side of a deep scan: what the frozen copy is told, and what its reply adds."""

from cpython.exc cimport PyErr_SetFromErrno
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memset
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.types cimport pid_t

from tensorscope._native.column cimport Column
from tensorscope._native.graph.index cimport BORROWED, HIDDEN, INFERRED, NONE, Node
from tensorscope._native.heap.cpython cimport Py_TYPE, PyAnySet_Check, PyDict_Check, PyList_Check
from tensorscope._native.heap.table cimport CLASS, DESCRIBED, SIZE_UNIT, Buffer, Estimate, Heap
from tensorscope._native.heap.walk cimport LARGEST_POOLED, Extension, Walk, native_base


cdef extern from "<cxxabi.h>":
    char* demangled "abi::__cxa_demangle"(const char* name, char*, size_t*, int* status)


cdef extern from "frozen_copy.hpp" namespace "tensorscope::scan":
    cdef cppclass Items[T]:
        const T* data
        size_t size

    cdef struct Range:
        uintptr_t start, end

    cdef struct Image:
        Range range
        uint8_t family

    cdef struct Root:
        uintptr_t address
        uint32_t words, node
        uint8_t family
        bint is_plain

    cdef cppclass Request:
        Items[Root] roots, containers
        Items[uintptr_t] classes, stack_pointers
        Items[Range] buffers, earlier, arenas, arena_blocks
        Items[Image] libraries
        Range libc
        uintptr_t heap_start, cache_key
        uint64_t malloc_bytes, room
        bint is_last_try

    const uint8_t kMostFamilies
    const uint32_t kFirstLibrary, kLargeLeak, kSmallLeak, kLeakedObject, kNoOwner

    cdef struct Share:
        uint32_t owner, rival
        bint is_tie
        uintptr_t name, largest
        uint64_t nbytes, count

    cdef cppclass Reply:
        int status
        uint64_t blocks, native_bytes, free_bytes, table_bytes
        size_t capacity, count
        Share* shares()

    pid_t start_copy(const Request&, Reply*)
    bint has_ended(pid_t)
    void end_copy(pid_t) nogil
    uintptr_t learn_cache_key()


# In the order of `Status`.
cdef tuple STATUSES = ("crashed", "done", "busy", "inconsistent", "no room", "unreadable")
cdef dict LEAKS = {kLargeLeak: "large", kSmallLeak: "small", kLeakedObject: "objects"}


cdef class FrozenCopy:
    """Use it in a `with` block, while the heap is pinned. It can be started several times."""

    cdef Heap heap
    cdef Column[Root] roots, containers
    cdef Column[uintptr_t] classes, stack_pointers
    cdef Column[Range] buffers, earlier, arenas, arena_blocks
    cdef Column[Image] libraries
    cdef Request request
    cdef Reply* reply
    cdef size_t capacity  # of the reply, in shares
    cdef pid_t pid

    def __init__(
        self, Walk walk not None, libraries, family_of, libc, uintptr_t heap_start, uint64_t room
    ):
        """Each library is its first address, its end and its family, which is a number or 0.

        `family_of` is given a class and its native base. It gives a family and whether the class is
        known to keep little, or None if its instances are to be left out.
        """
        self.heap = walk.heap
        self.list_extensions(walk, family_of)
        self.list_objects(walk)
        self.list_buffers()
        for start, end, family in libraries:
            self.libraries.push(Image(Range(start, end), family if family < kMostFamilies else 0))
        self.request.libraries.data = self.libraries.data
        self.request.libraries.size = self.libraries.size
        self.request.libc = Range(libc[0], libc[1])
        self.request.heap_start, self.request.room = heap_start, room
        self.request.cache_key = learn_cache_key()

        self.capacity = 3 * self.roots.size + self.libraries.size + len(LEAKS)
        cdef void* shared = mmap(
            NULL, self.reply_size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0
        )
        if shared == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.reply = <Reply*>shared

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stop()
        self.heap = None

    def __dealloc__(self):
        if self.pid > 0:
            end_copy(self.pid)
        if self.reply:
            munmap(self.reply, self.reply_size())

    cdef size_t reply_size(self) noexcept:
        return sizeof(Reply) + self.capacity * sizeof(Share)

    cdef int list_extensions(self, Walk walk, family_of) except -1:
        cdef dict families = {}
        cdef Extension extension
        cdef PyObject* pointer
        cdef size_t index
        for index in range(walk.extensions.size):
            extension = walk.extensions[index]
            pointer = self.heap.objects[extension.node]
            if not pointer:
                continue
            key = <size_t>Py_TYPE(pointer)
            if key not in families:
                base = <PyObject*>native_base(Py_TYPE(pointer))
                families[key] = family_of(<object><PyObject*>Py_TYPE(pointer), <object>base)
            if families[key] is not None:
                family, is_plain = families[key]
                family = family if family < kMostFamilies else 0
                self.roots.push(
                    Root(<uintptr_t>pointer, extension.words, extension.node, family, is_plain)
                )
        return 0

    cdef int list_objects(self, Walk walk) except -1:
        cdef PyObject* pointer
        cdef size_t index
        cdef Node node
        for index in range(walk.handles.size):
            self.roots.push(Root(walk.handles[index].value, 0, walk.handles[index].node, 0, False))
        for node in range(self.heap.objects.size):
            pointer = self.heap.objects[node]
            if self.heap.traits[node] & CLASS:
                self.classes.push(<uintptr_t>pointer)
            elif pointer and <size_t>self.heap.sizes[node] * SIZE_UNIT > LARGEST_POOLED:
                if PyList_Check(pointer) or PyDict_Check(pointer) or PyAnySet_Check(pointer):
                    words = 5 if PyList_Check(pointer) else 6  # up to the pointers to its tables
                    self.containers.push(Root(<uintptr_t>pointer, words, node, 0, False))
        self.request.roots.data, self.request.roots.size = self.roots.data, self.roots.size
        self.request.classes.data, self.request.classes.size = self.classes.data, self.classes.size
        self.request.containers.data = self.containers.data
        self.request.containers.size = self.containers.size
        return 0

    cdef int list_buffers(self) except -1:
        cdef Column[uint8_t] is_on_host
        cdef Buffer buffer
        cdef size_t index
        for origin in self.heap.origins:
            is_on_host.push(origin[0] == "cpu")
        for index in range(self.heap.buffers.size):
            buffer = self.heap.buffers[index]
            if is_on_host[buffer.origin] and buffer.address:
                self.buffers.push(Range(buffer.address, buffer.address + buffer.nbytes))
        self.request.buffers.data, self.request.buffers.size = self.buffers.data, self.buffers.size
        return 0

    def set_earlier_mappings(self, earlier):
        """What has been mapped since these ranges were, is the capture's own."""
        for start, end in earlier:
            self.earlier.push(Range(start, end))
        self.request.earlier.data, self.request.earlier.size = self.earlier.data, self.earlier.size

    def divide(self, regions, live_blocks):
        """Take only the live blocks of these regions, which a library has from malloc."""
        for start, end in sorted(regions):
            self.arenas.push(Range(start, end))
        for start, end in sorted(live_blocks):
            self.arena_blocks.push(Range(start, end))
        self.request.arenas.data, self.request.arenas.size = self.arenas.data, self.arenas.size
        self.request.arena_blocks.data = self.arena_blocks.data
        self.request.arena_blocks.size = self.arena_blocks.size

    def start(self, uint64_t malloc_bytes, stack_pointers, *, bint is_last_try):
        """Raises OSError if the system refuses."""
        self.stop()
        self.stack_pointers.size = 0
        for pointer in stack_pointers:
            self.stack_pointers.push(pointer)
        self.request.stack_pointers.data = self.stack_pointers.data
        self.request.stack_pointers.size = self.stack_pointers.size
        self.request.malloc_bytes, self.request.is_last_try = malloc_bytes, is_last_try
        memset(self.reply, 0, sizeof(Reply))
        self.reply.capacity = self.capacity
        self.pid = start_copy(self.request, self.reply)
        if self.pid < 0:
            PyErr_SetFromErrno(OSError)

    def status(self):
        """None while the copy runs."""
        if self.pid > 0 and not has_ended(self.pid):
            return None
        self.pid = 0
        return STATUSES[self.reply.status]

    cdef void stop(self) noexcept:
        if self.pid > 0:
            end_copy(self.pid)
        self.pid = 0

    @property
    def totals(self):
        """The blocks, the resident bytes in libraries' blocks and in none, and the copy's own."""
        cdef Reply* reply = self.reply
        return reply.blocks, reply.native_bytes, reply.free_bytes, reply.table_bytes

    def link_objects(self, str step not None, describe):
        """Give each Python object a node for its blocks, unless an adapter has told its memory.

        `describe` is given a C++ class's name or None, and the object's class.
        Returns the node and the address of the largest block for each large share.
        """
        cdef Heap heap = self.heap
        cdef dict descriptions = {}
        cdef Share share
        cdef size_t index
        cdef Node node
        largest = []
        for index in range(self.reply.count):
            share = self.reply.shares()[index]
            if share.owner >= kFirstLibrary or not share.nbytes or not heap.objects[share.owner]:
                continue
            if heap.traits[share.owner] & DESCRIBED:
                continue
            cls = <object><PyObject*>Py_TYPE(heap.objects[share.owner])
            key = share.name, id(cls)
            if key not in descriptions:
                descriptions[key] = describe(class_name(share.name), cls)
            node = heap.append(NULL, 0)
            heap.descriptions[node] = descriptions[key]
            heap.estimates.push(Estimate(node, share.nbytes))
            heap.add_link(share.owner, node, step, NONE, HIDDEN | INFERRED)
            if share.rival != kNoOwner and not heap.traits[share.rival] & DESCRIBED:
                flags = HIDDEN | INFERRED | (0 if share.is_tie else BORROWED)
                heap.add_link(share.rival, node, step, NONE, flags)
            if share.nbytes >= 1 << 20:
                largest.append((node, share.largest))
        return largest

    def other_shares(self):
        """Owner, name, bytes, count and the largest's address, for the blocks of no object.

        The owner is the index of a library, or else a kind of leak. Leaked objects have their
        class for a name.
        """
        cdef Share share
        cdef size_t index
        found = []
        for index in range(self.reply.count):
            share = self.reply.shares()[index]
            if share.owner >= kFirstLibrary and share.nbytes:
                is_class = share.owner == kLeakedObject
                name = <object><PyObject*>share.name if is_class else class_name(share.name)
                owner = LEAKS.get(share.owner, share.owner - kFirstLibrary)
                found.append((owner, name, share.nbytes, share.count, share.largest))
        return found


cdef str class_name(uintptr_t address):
    """The copy has found the text in a library. A class that is local to a file has a star."""
    cdef const char* mangled = <const char*>address
    cdef int status = 0
    if not mangled:
        return None
    cdef char* name = demangled(mangled + (mangled[0] == ord("*")), NULL, NULL, &status)
    try:
        return name.decode(errors="replace") if name else None
    finally:
        free(name)
