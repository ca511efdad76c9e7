"""Read TensorFlow's C++ structs.

A Python tensor owns a `TensorHandle`, which contains a `Tensor`, which refers to a `TensorBuffer`.
A slice has a buffer of its own that refers to the root buffer. A variable's handle is a tensor
whose one element is a `ResourceHandle`. That refers to a `Var`, which contains a `Tensor` again.

All that is counted begins with a vtable and its count. A buffer goes on with its data's address
and then its class's fields. probe.py checks those on samples, and finds the other offsets. Slices
and variables cannot be made without an op, so each is checked as it is read.
"""

import re
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from tensorscope._native.heap.memory import Memory, trusted_word
from tensorscope.adapters.base.pointers import Route
from tensorscope.adapters.tensorflow.classes import Classes

COUNT_WORD = 1
ALLOCATOR_WORD = 3  # of a buffer that TensorFlow allocated
DELETER_WORD = 4  # of a managed one
# A Tensor is two words of packed shape and dtype, its number of elements, and its buffer.
TENSOR_WORDS = 4
MOST_OWNERS = 1 << 28  # a count beyond this was read from freed memory
_BUFFER_WORDS = 7
_RESOURCE_WORDS = 32
_TAIL_WORDS = 7
_PAGE = 4096
_VAR_WORDS = 10
_VAR = "N10tensorflow3VarE"


class Offsets(NamedTuple):
    handle: int  # in the Python tensor
    handle_vtable: int  # a tensor on a custom device has another kind of handle
    # In the handle: the buffer of its Tensor, then that of the copy that prevents forwarding.
    buffers: tuple[int, int]
    allocator: int  # the address of the CPU's
    view_base: type  # of the base of a NumPy view
    view_buffer: Route  # from such a base to its buffer


Family = Literal[
    "allocated",
    "slice",
    "managed",  # made through the C API, often around another library's memory
    "scalar",  # its one value lies beside it, and TensorFlow's cache of scalars may own it
    "compiled",  # the output of XLA
    "resource",  # a resource's handle
    "opaque",  # variants: datasets and lists
]
_FAMILIES: tuple[tuple[str, Family], ...] = (
    (r"_16BufferINS_14ResourceHandleEEE$", "resource"),
    (r"_16BufferINS_7VariantEEE$", "opaque"),
    (r"^N10tensorflow.*_16BufferI(.+)EE$", "allocated"),
    (r"^N10tensorflow.*9SubBufferI(.+)EE$", "slice"),
    (r"^16TF_ManagedBuffer$", "managed"),
    (r"ValueAndTensorBufferI(.+)E22HostScalarTensorBufferE$", "scalar"),
    (r"^N10tensorflow15XlaTensorBufferE$", "compiled"),
)
# By the mangled name of a buffer's element. A bitcast changes the tensor's dtype, and not this.
_ITEM_SIZES = (
    (r"^[abch]$|float8|float4|intN|Int8", 1),
    (r"^[st]$|4half|8bfloat16|Int16", 2),
    (r"^[fij]$|Int32", 4),
    (r"^[dlmxy]$|complexIf", 8),
    (r"complexId", 16),
)


class BufferClass(NamedTuple):
    family: Family
    itemsize: int  # 0 if it is unknown, or if elements own further memory as strings do


class Buffer(NamedTuple):
    address: int  # of the struct
    family: Family
    owners: int
    data: int
    nbytes: int  # 0 if it is unknown
    # A slice's root buffer, or the argument with which borrowed memory is given back.
    lender: int
    owns_memory: bool


class Variable(NamedTuple):
    address: int
    owners: int
    buffer: Buffer | None  # None if it has no elements, or a buffer of an unknown class
    # After a sparse read or write, TensorFlow keeps the buffer to itself and copies it for readers.
    copies_on_read: bool


class Structs:
    """Running ops may free a buffer at any time, so only a tensor's handle is read unchecked."""

    def __init__(self, memory: Memory, offsets: Offsets) -> None:
        self.memory, self.offsets = memory, offsets
        self.classes = Classes(memory)
        self._buffer_classes: dict[int, BufferClass | None] = {}
        self._var_word = 0  # where the last ResourceHandle had its Var

    def handle_of(self, tensor: Any) -> int:
        """0 if the tensor was never built, or has a handle of another class."""
        handle = trusted_word(id(tensor), self.offsets.handle)
        return handle if handle and trusted_word(handle, 0) == self.offsets.handle_vtable else 0

    def buffer_of(self, tensor: Any) -> Buffer | None:
        handle = self.handle_of(tensor)
        return self.buffer(trusted_word(handle, self.offsets.buffers[0])) if handle else None

    def buffer(self, address: int) -> Buffer | None:
        """None unless there is a live buffer of a known class at this address."""
        vtable, count, data, first, second, third, fourth = self.memory.words(
            address, _BUFFER_WORDS
        )
        if vtable not in self._buffer_classes:
            self._buffer_classes[vtable] = _classify(self.classes.with_vtable(vtable))
        cls = self._buffer_classes[vtable]
        if cls is None or not 0 < count < MOST_OWNERS:
            return None
        family, itemsize = cls
        if family == "slice":
            return Buffer(address, family, count, data, second * itemsize, first, False)
        if family == "managed":
            return Buffer(address, family, count, data, first, third, fourth & 0xFF == 1)
        if family == "scalar":
            return Buffer(address, family, count, data, itemsize, 0, True)
        nbytes = first if family == "compiled" else second * itemsize
        return Buffer(address, family, count, data, nbytes, 0, True)

    def root_of(self, buffer: Buffer) -> Buffer | None:
        """None if a slice does not lie within what it seems to refer to."""
        if buffer.family != "slice":
            return buffer
        root = self.buffer(buffer.lender)
        if root is None or root.family == "slice" or buffer.data < root.data:
            return None
        is_inside = buffer.data + buffer.nbytes <= root.data + root.nbytes
        return root if is_inside or not root.nbytes else None

    def variable(self, resource: Buffer) -> Variable | None:
        """None for another kind of resource, or one that is only known by its name."""
        words = self.memory.words(resource.data, _RESOURCE_WORDS)
        if not self._var_word:
            self._var_word = self._find_var_word(words)
        address = words[self._var_word] if self._var_word else 0
        return self._read_var(address) if self.classes.of(address) == _VAR else None

    def _find_var_word(self, words: list[int]) -> int:
        """A handle ends with a vector of shapes, an optional stack trace, and its resource.

        Unused bytes, of short strings or of an absent trace, may point to anything, even to a Var.
        """
        triples = enumerate(zip(words, words[1:], words[2:], strict=False), 3)
        vectors = (after for after, (a, b, c) in triples if _PAGE < a < b <= c < a + _PAGE)
        start = next(vectors, len(words))
        names = dict(enumerate(map(self.classes.of, words[start:][:_TAIL_WORDS]), start))
        traces = [index for index, name in names.items() if "StackTrace" in name]
        trace = min(traces, default=0)
        found = [index for index in names if names[index] and index > trace and index not in traces]
        return found[0] if found and names[found[0]] == _VAR and (trace or len(found) == 1) else 0

    def _read_var(self, address: int) -> Variable | None:
        """Its weak references, `is_initialized`, `copy_on_read_mode`, a mutex, and its Tensor."""
        _, count, weak, flags, *rest = self.memory.words(address, _VAR_WORDS)
        is_plausible = 0 < count < MOST_OWNERS and not flags & 0xFEFE
        if not is_plausible or "WeakRefData" not in self.classes.of(weak):
            return None
        # The mutex is one word or two. What precedes a Tensor's buffer is its number of elements.
        for elements, word in pairwise(rest[TENSOR_WORDS - 1 :]):
            if elements and (buffer := self.buffer(word)) and buffer.nbytes % elements == 0:
                return Variable(address, count, buffer, bool(flags & 0x100))
        return Variable(address, count, None, bool(flags & 0x100))


def _classify(name: str) -> BufferClass | None:
    for pattern, family in _FAMILIES:
        if match := re.search(pattern, name):
            element = match[1] if match.groups() else ""
            sizes = (size for pattern, size in _ITEM_SIZES if re.search(pattern, element))
            return BufferClass(family, next(sizes, 0))
    return None
