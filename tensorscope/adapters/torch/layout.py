"""Where torch's C++ structs keep what no harmless accessor returns.

`untyped_storage()` raises a storage's use count for life, `data_ptr()` copies a lazy clone, and
some hooks and saved tensors have no accessor at all. So their places are found once, in samples.
"""

from __future__ import annotations

import _thread
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tensorscope._native.heap.memory import Memory, trusted_word, trusted_words
from tensorscope.adapters.pointers import WORD, Route, find_route, follow

_T = TypeVar("_T")
_NODE_WORDS = 96
_SAMPLES = 3


@dataclass(frozen=True, slots=True)
class StorageLayout:
    """Word indexes, and the words that identify a struct."""

    tensor_vtable: int
    tensor_storage: int
    storage_vtable: int
    data: int
    context: int  # what the deleter is given; the data itself for a plain allocation
    deleter: int
    nbytes: int
    blob_deleter: int  # frees memory that something else allocated, as after from_numpy


@dataclass(frozen=True, slots=True)
class AutogradLayout:
    # From a wrapper to its C++ node.
    builtin_node: int
    custom_node: int
    # From a node to its vectors of hooks, and from a hook to its dict.
    hook_vectors: tuple[int, ...]
    hook_dict: int
    # From a SavedTensor to its pack hook.
    pack_hook: Route
    # From a CopySlices node to the node that it wraps.
    wrapped_node: int


class Probe(Generic[_T]):
    """Measures once. A failure is remembered as None."""

    def __init__(self, measure: Callable[[Any], _T]) -> None:
        self._measure = measure
        self._results: list[_T | None] = []

    def __call__(self) -> _T | None:
        # A new thread has none of the user's modes, hooks, profilers or autograd sequence numbers.
        if not self._results:
            done = _thread.allocate_lock()
            done.acquire()
            _thread.start_new_thread(self._run, (done,))
            done.acquire()
        return self._results[0]

    def _run(self, done: _thread.LockType) -> None:
        try:
            # A stale pointer in a sample's padding can offer a false route, but not every time.
            votes = Counter(self._attempt() for _ in range(_SAMPLES))
            ((layout, count),) = votes.most_common(1)
            self._results.append(layout if count > _SAMPLES // 2 else None)
        finally:
            done.release()

    def _attempt(self) -> _T | None:
        try:
            return self._measure(sys.modules["torch"])
        except Exception:
            return None


def _sample(torch: Any, requires_grad: bool = False) -> Any:
    return torch.empty(37, dtype=torch.float32, device="cpu", requires_grad=requires_grad)


@Probe
def storage_layout(torch: Any) -> StorageLayout:
    plain = _sample(torch)
    foreign = torch.frombuffer(bytearray(24), dtype=torch.uint8)
    storage = plain.untyped_storage()._cdata
    words = trusted_words(storage, 8)
    data, context = (index for index, word in enumerate(words) if word == plain.data_ptr())
    deleter = data + 1
    if context != deleter + 1:
        raise LookupError("a DataPtr is not laid out as expected")
    return StorageLayout(
        tensor_vtable=trusted_words(plain._cdata, 1)[0],
        tensor_storage=trusted_words(plain._cdata, 8).index(storage),
        storage_vtable=words[0],
        data=data,
        context=context,
        deleter=deleter,
        nbytes=words.index(37 * 4),
        blob_deleter=trusted_words(foreign.untyped_storage()._cdata, 8)[deleter],
    )


def is_plain_allocation(storage_address: int) -> bool:
    """Whether a live storage is known to have memory of its own."""
    layout, words = storage_layout(), trusted_words(storage_address, 8)
    return layout is not None and words[layout.data] == words[layout.context] != 0


@Probe
def version_word(torch: Any) -> int:
    """The word of a tensor that detach() shares and .data does not."""
    tensor = _sample(torch)
    aliases = [tensor, tensor.detach(), tensor.data]
    original, detached, data = (trusted_words(alias._cdata, 8) for alias in aliases)
    (word,) = (i for i in range(2, 8) if original[i] == detached[i] != data[i])
    return word


def version_counter(tensor_address: int) -> int | None:
    """The identity of a live tensor's version counter, or 0 if it has none."""
    word = version_word()
    return None if word is None else trusted_word(tensor_address, word)


@Probe
def autograd_layout(torch: Any) -> AutogradLayout:
    memory = Memory()

    def hook_route(node: object, handle: Any, wrapper_words: int) -> Route:
        widths = (wrapper_words, _NODE_WORDS, 1, 2)
        return find_route(memory, id(node), id(handle.hooks_dict_ref()), widths)

    class Custom(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: object, value: Any) -> Any:
            return value.clone()

    leaf = _sample(torch, requires_grad=True)
    result, custom = leaf.clone(), Custom.apply(leaf)
    node, words = result.grad_fn, type(result.grad_fn).__basicsize__ // WORD
    routes = [
        hook_route(node, register(print), words)
        for register in (result.register_hook, node.register_hook, node.register_prehook)
    ]
    if len({(route[0], *route[2:]) for route in routes}) != 1:
        raise LookupError("a node's hooks are not laid out alike")
    custom_hooks = id(custom.register_hook(print).hooks_dict_ref())
    (custom_node,) = (
        word
        for word in range(2, torch._C._FunctionBase.__basicsize__ // WORD)
        if follow(memory, id(custom.grad_fn), (word, *routes[0][1:])) == custom_hooks
    )

    def pack(value: object) -> None:
        return None

    with torch.autograd.graph.saved_tensors_hooks(pack, print):
        product = leaf * leaf
    saved = product.grad_fn._raw_saved_self

    base = leaf.clone()
    base[:].mul_(leaf)
    slices = follow(memory, id(base.grad_fn), routes[0][:1])
    node_vtable = trusted_words(follow(memory, id(product.grad_fn), routes[0][:1]), 1)[0]
    return AutogradLayout(
        builtin_node=routes[0][0],
        custom_node=custom_node,
        hook_vectors=tuple(route[1] for route in routes),
        hook_dict=routes[0][3],
        pack_hook=find_route(memory, id(saved), id(pack), (3, 8, 4)),
        wrapped_node=find_route(memory, slices, node_vtable, (2 * _NODE_WORDS, 1))[0],
    )
