"""Where torch's C++ structs keep what no harmless accessor returns.

`untyped_storage()` raises a storage's use count for life, `data_ptr()` copies a lazy clone, `.grad`
can revive a tensor that another thread is freeing, and some hooks and saved tensors have no
accessor at all. So their places are found once, in samples. Each sample has a name, because an
address means something only while its object lives.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

from tensorscope._native.heap.memory import Memory, words_of
from tensorscope.adapters.base.pointers import WORD, Route, find_route, follow
from tensorscope.adapters.torch.counts import is_alive, owners_at
from tensorscope.adapters.torch.probe import Probe

STRUCT_WORDS = 8  # of a tensor or a storage, as many as have anything that we read
_NODE_WORDS = 96
_SAVED_WORDS = 16
_CPU = 0xFF00  # a device's type, then its index


@dataclass(frozen=True, slots=True)
class StorageOffsets:
    """Word indexes, and the words that identify a struct."""

    tensor_vtables: frozenset[int]  # on Windows, each DLL that makes tensors has its own copy
    tensor_storage: int
    storage_vtable: int
    data: int
    context: int  # what the deleter is given; the data itself for a plain allocation
    deleter: int
    device: int
    nbytes: int
    blob_deleter: int  # frees memory that something else allocated, as after from_numpy


@dataclass(frozen=True, slots=True)
class GradientOffsets:
    autograd: int  # in a tensor, its autograd data, which plain tensors lack
    grad: int  # in that data


@dataclass(frozen=True, slots=True)
class SavedOffsets:
    struct: int  # in a SavedTensor, its C++ object
    # In that object.
    tensor: int
    hooks: int
    # In the hooks: the word that identifies Python's, and their objects.
    hooks_vtable: int
    pack: int
    unpack: int
    packed: int


@dataclass(frozen=True, slots=True)
class AutogradOffsets:
    # From a wrapper to its C++ node.
    builtin_node: int
    custom_node: int
    # From a node to its vectors of hooks, and from a hook to its dict.
    hook_vectors: tuple[int, ...]
    hook_dict: int
    # From a CopySlices node to the node that it wraps.
    wrapped_node: int
    # From a tensor to its node, where nodes count their owners as tensors do (2.13 and later).
    counted_node: Route | None


def _sample(torch: Any, requires_grad: bool = False) -> Any:
    return torch.empty(37, dtype=torch.float32, device="cpu", requires_grad=requires_grad)


@Probe
def storage_offsets(torch: Any, memory: Memory) -> StorageOffsets:
    plain, foreign = _sample(torch), torch.frombuffer(bytearray(24), dtype=torch.uint8)
    storage = torch._C._storage_address(plain)
    alone = owners_at(memory, storage), owners_at(memory, plain._cdata)
    view = plain[:]
    if (*alone, owners_at(memory, storage), owners_at(memory, view._base._cdata)) != (1, 1, 2, 2):
        raise LookupError("owners are not counted as expected")
    words = memory.words(storage, STRUCT_WORDS)
    data, context = (index for index, word in enumerate(words) if word == plain.data_ptr())
    deleter, device = data + 1, data + 3
    if context != deleter + 1 or words[device] & 0xFFFF != _CPU:
        raise LookupError("a DataPtr is not laid out as expected")
    return StorageOffsets(
        tensor_vtables=frozenset(memory.word(each._cdata, 0) for each in (plain, plain.detach())),
        tensor_storage=memory.words(plain._cdata, STRUCT_WORDS).index(storage),
        storage_vtable=words[0],
        data=data,
        context=context,
        deleter=deleter,
        device=device,
        nbytes=words.index(37 * 4),
        blob_deleter=memory.word(torch._C._storage_address(foreign), deleter),
    )


def is_plain_allocation(storage_address: int) -> bool:
    """Whether a storage is known to have memory of its own."""
    offsets, words = storage_offsets(), Memory().words(storage_address, STRUCT_WORDS)
    return offsets is not None and words[offsets.data] == words[offsets.context] != 0


@Probe
def version_word(torch: Any, memory: Memory) -> int:
    """The word of a tensor that detach() shares and .data does not."""
    tensor = _sample(torch)
    aliases = [tensor, tensor.detach(), tensor.data]
    original, detached, data = (memory.words(alias._cdata, STRUCT_WORDS) for alias in aliases)
    (word,) = (i for i in range(2, STRUCT_WORDS) if original[i] == detached[i] != data[i])
    return word


@Probe
def version_offset(torch: Any, memory: Memory) -> int:
    """The word of a version counter whose lower half is the version."""
    tensor = _sample(torch)
    for _ in range(7):
        tensor.zero_()
    words = memory.words(version_counter(memory, tensor._cdata) or 0, 3)
    return [word & 0xFFFFFFFF for word in words].index(tensor._version)


def version_counter(memory: Memory, tensor_address: int) -> int | None:
    """The identity of a tensor's version counter, or 0 if it has none."""
    word = version_word()
    return None if word is None else memory.word(tensor_address, word)


@Probe
def lent_word(torch: Any, memory: Memory) -> int:
    """The word of a wrapper whose first byte is 1 while only C++ keeps it, before torch 2.10.

    Such a wrapper is no owner of its tensor or storage, and can lose it at any time. Later versions
    have no such state, and for them this fails.
    """
    base = _sample(torch)
    references = sys.getrefcount(base)
    view, storage = base[:], base.untyped_storage()
    if sys.getrefcount(base) > references:
        raise LookupError("C++ takes a reference of its own")
    owning = {id(each): (words_of(each), each._cdata) for each in (base, storage)}
    del base, storage  # the view keeps both
    (word,) = {
        index
        for address, (words, native) in owning.items()
        for index in range(2, 4)
        if (words[index] & 0xFF, memory.word(address, index) & 0xFF) == (0, 1)
        and memory.word(address, index + 1) == native
    }
    del view
    return word


@Probe
def gradient_offsets(torch: Any, memory: Memory) -> GradientOffsets:
    plain, leaf, gradient = _sample(torch), _sample(torch, requires_grad=True), _sample(torch)
    leaf.grad = gradient
    autograd, grad = find_route(memory, leaf._cdata, gradient._cdata, (STRUCT_WORDS, 8))
    if memory.word(plain._cdata, autograd) or not is_alive(memory, gradient._cdata):
        raise LookupError("autograd's data is not laid out as expected")
    return GradientOffsets(autograd, grad)


@Probe
def saved_offsets(torch: Any, memory: Memory) -> SavedOffsets:
    packed: list[object] = []

    def pack(value: object) -> object:
        return packed

    def unpack(value: object) -> None:
        return None

    leaf = _sample(torch, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        hooked_node = leaf.sin().grad_fn
    plain_node = leaf.sin().grad_fn
    plain, hooked = plain_node._raw_saved_self, hooked_node._raw_saved_self
    struct, tensor = find_route(memory, id(plain), leaf._cdata, (3, 2))
    address = words_of(hooked)[struct]
    hooks, pack_word = find_route(memory, address, id(pack), (_SAVED_WORDS, 4))
    words = memory.words(memory.word(address, hooks), 4)
    if follow(memory, id(plain), (struct, hooks)):
        raise LookupError("a tensor that is saved without hooks has some")
    return SavedOffsets(
        struct, tensor, hooks, words[0], pack_word, words.index(id(unpack)), words.index(id(packed))
    )


@Probe
def autograd_offsets(torch: Any, memory: Memory) -> AutogradOffsets:
    class Custom(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: object, value: Any) -> Any:
            return value.clone()

    leaf = _sample(torch, requires_grad=True)
    result, custom, base, product = leaf.clone(), Custom.apply(leaf), leaf.clone(), leaf * leaf
    base[:].mul_(leaf)
    # Before 2.13, a node's wrapper dies with its last Python reference.
    node, context, slices, multiply = (each.grad_fn for each in (result, custom, base, product))

    widths = (type(node).__basicsize__ // WORD, _NODE_WORDS, 1, 2)
    routes = [
        find_route(memory, id(node), id(register(print).hooks_dict_ref()), widths)
        for register in (result.register_hook, node.register_hook, node.register_prehook)
    ]
    if len({(route[0], *route[2:]) for route in routes}) != 1:
        raise LookupError("a node's hooks are not laid out alike")
    builtin_node, *to_hooks = routes[0]
    custom_hooks = custom.register_hook(print).hooks_dict_ref()
    (custom_node,) = (
        word
        for word in range(2, torch._C._FunctionBase.__basicsize__ // WORD)
        if follow(memory, id(context), (word, *to_hooks)) == id(custom_hooks)
    )

    address = words_of(multiply)[builtin_node]
    owners = owners_at(memory, address)
    following = product.clone()
    is_counted = owners_at(memory, address) == owners + 1
    del following
    return AutogradOffsets(
        builtin_node=builtin_node,
        custom_node=custom_node,
        hook_vectors=tuple(route[1] for route in routes),
        hook_dict=to_hooks[2],
        wrapped_node=find_route(
            memory, words_of(slices)[builtin_node], memory.word(address, 0), (2 * _NODE_WORDS, 1)
        )[0],
        counted_node=find_route(memory, product._cdata, address, (STRUCT_WORDS, 8))
        if is_counted
        else None,
    )
