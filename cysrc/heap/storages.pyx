# distutils: language = c++
"""Native structs that each own a block of memory and count their users, known by address."""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t

from tensorscope._native.column cimport Column
from tensorscope._native.graph.index cimport HIDDEN, NONE, VIEW, Node
from tensorscope._native.heap.address_map cimport AddressMap
from tensorscope._native.heap.memory cimport Memory
from tensorscope._native.heap.table cimport SIZE_UNIT, Heap

cdef enum:
    STRUCT_WORDS = 8
    # A count beyond this was read from freed memory.
    MOST_USERS = 1 << 24
    # The struct itself, and what aligning its memory wastes.
    OVERHEAD = 192


cdef struct Storage:
    Node node  # NONE if it has no memory
    uint32_t device  # index in StorageTable.devices
    uint64_t data
    uint64_t nbytes
    int64_t unexplained  # users that nothing has accounted for


cdef struct Use:
    Node node
    uint32_t storage


@cython.final
cdef class StorageTable:
    """`words` say where a struct keeps its count, its data, its deleter's argument and its size.

    Without them, no struct is read.
    """

    cdef Heap heap
    cdef Memory memory
    cdef object description, words
    cdef str library
    cdef dict devices, origins
    cdef AddressMap numbers  # index in `storages`, from 1
    cdef Column[Storage] storages
    cdef Column[Use] uses

    def __init__(
        self, Heap heap not None, Memory memory not None, str library not None, description, words
    ):
        if words is not None and not 0 <= min(words) <= max(words) < STRUCT_WORDS:
            raise ValueError("the struct is longer than expected")
        self.heap = heap
        self.memory = memory
        self.library = library
        self.description = description
        self.words = words
        self.devices = {}
        self.origins = {}

    def __contains__(self, uintptr_t address):
        return self.numbers.get(<void*>address) != 0

    cdef Storage* find(self, uintptr_t address) except NULL:
        cdef uint32_t number = self.numbers.get(<void*>address)
        if not number:
            raise KeyError(address)
        return &self.storages[number - 1]

    cpdef bint read(self, uintptr_t address, str device) except -1:
        """Add a struct that allocated its own memory. Returns whether it is now known."""
        cdef uintptr_t fields[STRUCT_WORDS]
        cdef size_t count, data, context, nbytes
        if self.numbers.get(<void*>address):
            return True
        if self.words is None or self.memory.copy(address, fields, STRUCT_WORDS) < STRUCT_WORDS:
            return False
        count, data, context, nbytes = self.words
        if fields[data] != fields[context]:
            return False
        self.add(address, device, fields[data], fields[nbytes], <uint32_t>fields[count], True)
        return True

    cpdef add(
        self,
        uintptr_t address,
        str device,
        uint64_t data,
        uint64_t nbytes,
        uint32_t users,
        bint owns,
    ):
        """Returns the new node, or None for a struct without memory."""
        number = self.devices.setdefault(device, len(self.devices))
        cdef Storage storage = Storage(NONE, number, data, nbytes, users)
        if data and nbytes and (self.words is None or 0 < users < MOST_USERS):
            storage.node = self.heap.append(NULL, 0)
            self.heap.descriptions[storage.node] = self.description
            self.heap.sizes[storage.node] = OVERHEAD // SIZE_UNIT
            if owns:
                self.heap.add_buffer(storage.node, self.origin(device), data, nbytes)
        self.storages.push(storage)
        self.numbers.slot(<void*>address)[0] = self.storages.size
        return None if storage.node == NONE else storage.node

    cdef uint32_t origin(self, str device) except? 0:
        if device not in self.origins:
            self.origins[device] = self.heap.origin(device, self.library)
        return self.origins[device]

    def link(self, Py_ssize_t node, uintptr_t address):
        """Make a node one of a known struct's users. Returns whether that has any memory."""
        cdef Storage* storage = self.find(address)
        self.heap.check(node)
        if storage.node == NONE:
            return False
        storage.unexplained -= 1
        self.uses.push(Use(node, storage - self.storages.data))
        self.heap.add_link(node, storage.node, "", NONE, HIDDEN | VIEW)
        return True

    def explain(self, uintptr_t address):
        """Account for one user of a known struct, without an edge. Returns its node, or None."""
        cdef Storage* storage = self.find(address)
        storage.unexplained -= 1
        return None if storage.node == NONE else storage.node

    def report_unexplained(self):
        cdef size_t index
        cdef Storage storage
        for index in range(self.storages.size):
            storage = self.storages[index]
            if storage.unexplained > 0 and storage.node != NONE:
                self.heap.add_unexplained(storage.node, storage.unexplained)

    def users_between(self, str device, uint64_t low, uint64_t high):
        """Each user whose memory lies between two addresses, with its address and size."""
        cdef uint32_t number = self.devices.get(device, NONE)
        cdef size_t index
        cdef Storage storage
        found = []
        for index in range(self.uses.size):
            storage = self.storages[self.uses[index].storage]
            if storage.device != number or storage.data >= high:
                continue
            if low < storage.data + storage.nbytes:
                found.append((self.uses[index].node, storage.data, storage.nbytes))
        return found

    def spans_of(self, set nodes not None):
        """The device, address and size of the memory of each struct and user among the nodes."""
        cdef list devices = list(self.devices)
        cdef size_t index
        cdef Storage storage
        spans = {}
        for index in range(self.storages.size + self.uses.size if nodes else 0):
            if index < self.storages.size:
                storage = self.storages[index]
                node = storage.node
            else:
                storage = self.storages[self.uses[index - self.storages.size].storage]
                node = self.uses[index - self.storages.size].node
            if node in nodes:
                spans[node] = devices[storage.device], storage.data, storage.nbytes
        return spans
