"""What the graph has saved for backward() so far, and the writes that spoil any of it.

Saved tensors are read raw, since hooks of our own would switch torch's version checks off.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorscope._native.heap.memory import Memory, words_of
from tensorscope._native.heap.trashcan import limit_nesting
from tensorscope.adapters.base.operations import Spoil, Spot
from tensorscope.adapters.base.stored import base_classes, getter, type_name
from tensorscope.adapters.base.strides import Layout
from tensorscope.adapters.base.versions import title_of
from tensorscope.adapters.torch.access import wrapper_of
from tensorscope.adapters.torch.counts import is_alive
from tensorscope.adapters.torch.following.spots import calling_frame, spot_of
from tensorscope.adapters.torch.structs import saved_offsets, version_counter, version_word
from tensorscope.adapters.torch.views import layout_of
from tensorscope.errors import UnsupportedError

_RAW, _KEY = "_raw_saved_", "tensorscope"
_DEEP, _SWEEP_EVERY = 500, 4096


class Node:
    """Lives in the metadata of one of autograd's nodes, and so dies with it."""

    __slots__ = ("__weakref__", "hook", "is_released", "name", "run", "spoils", "spot")

    def __init__(self, run: object, name: str) -> None:
        self.run, self.name = run, name
        self.spot: Spot | None = None
        self.hook: Any = None
        self.is_released = False
        self.spoils: list[_Spoiled] = []


class _Save(NamedTuple):
    node: weakref.ref[Node]
    counter: int | None
    layout: Layout  # from the start of its storage

    def live_node(self) -> Node | None:
        node = self.node()
        return None if node is None or node.is_released else node


@dataclass(slots=True)
class _Spoiled:
    spoil: Spoil
    node: weakref.ref[Node]  # the latest that it happened to


def storage_of(tensor: Any) -> int:
    """Its identity, or 0 for a tensor that has no plain one."""
    native = sys.modules["torch"]._C
    return native._storage_address(tensor) if native._has_storage(tensor) else 0


class Saves:
    def __init__(self, on_save: Callable[[int], None], on_backward: Callable[[], None]) -> None:
        offsets = saved_offsets()
        if offsets is None or version_word() is None:
            raise UnsupportedError(f"{title_of('torch')} hides what autograd saves")
        self._offsets, self._memory, self._native = offsets, Memory(), sys.modules["torch"]._C
        self._on_save, self._on_backward = on_save, on_backward
        self._run = object()
        self._getters: dict[type, list[tuple[str, Any]]] = {}
        self._by_storage: dict[int, list[_Save]] = {}
        self._nodes: weakref.WeakSet[Node] = weakref.WeakSet()
        self._last_writes: dict[int | None, tuple[Spot, bool]] = {}  # by version counter
        self._spoiled: dict[Spoil, _Spoiled] = {}
        self._count, self._has_run_backward = 0, False
        self.has_hooks = False  # something was saved where it cannot be seen

    def is_saved(self, storage: int) -> bool:
        return any(save.live_node() for save in self._by_storage.get(storage, ()))

    def read_from(self, tensor: Any, *, is_result: bool = True) -> None:
        """Read the part of a tensor's graph that is new."""
        pending = []
        with suppress(RuntimeError):  # it is a view whose history a write has made invalid
            pending = [tensor.grad_fn]
        while pending:
            function = pending.pop()
            if function is None or type_name(type(function)) == "AccumulateGrad":
                continue
            known = function.metadata.get(_KEY)
            if known is None or known.run is not self._run:
                self._read(function, is_result)
                pending += [following for following, _ in function.next_functions]

    def _read(self, function: Any, is_result: bool) -> None:
        node = function.metadata[_KEY] = Node(self._run, type_name(type(function)))
        self._count += 1
        if self._count % _DEEP == 0:
            self._keep_destruction_shallow()
        if self._count % _SWEEP_EVERY == 0:
            self._sweep()
        # A custom function's call is not seen, so its node turns up during a later operation.
        is_placed = is_result and not isinstance(function, self._native._FunctionBase)
        for name, saved in self._saved_by(function):
            counter = self.add(function, saved, is_placed=is_placed)
            if counter in self._last_writes and _is_stale(function, name):
                self._spoil(node, *self._last_writes[counter], raises=True)

    def add(
        self, function: Any, saved: Any, *, is_placed: bool = True, name: str = ""
    ) -> int | None:
        """Record that a node that has been read keeps a tensor. Returns its version counter."""
        node, storage = function.metadata[_KEY], storage_of(saved)
        if not storage or saved.is_nested:
            return 0
        if node.hook is None:
            node.name = name or node.name
            node.spot = spot_of(calling_frame()) if is_placed else None
            node.hook = function.register_prehook(_Reached(self, node))
            self._nodes.add(node)
        counter = version_counter(self._memory, saved._cdata)
        save = _Save(weakref.ref(node), counter, layout_of(saved, 0))
        self._by_storage.setdefault(storage, []).append(save)
        self._on_save(storage)
        return counter

    def _saved_by(self, function: Any) -> Iterator[tuple[str, Any]]:
        offsets = self._offsets
        for name, get in self._getters_of(type(function)):
            try:
                found = get(function)
            except RuntimeError:  # backward() has released them
                continue
            for saved in found if type(found) is tuple else (found,):
                if saved is None:
                    continue
                words = self._memory.words(words_of(saved)[offsets.struct], offsets.hooks + 1)
                self.has_hooks |= bool(words[offsets.hooks])
                address = 0 if words[offsets.hooks] else words[offsets.tensor]
                if is_alive(self._memory, address) and (tensor := wrapper_of(address)) is not None:
                    yield name, tensor

    def _getters_of(self, cls: type) -> list[tuple[str, Any]]:
        if cls not in self._getters:
            custom = self._native._FunctionBase
            base, prefix = (custom, "saved_") if custom in base_classes(cls) else (cls, "_saved_")
            names = (name for name in vars(base) if name.startswith(_RAW))
            self._getters[cls] = [(prefix + n[len(_RAW) :], getter(base, n)) for n in names]
        return self._getters[cls]

    def _keep_destruction_shallow(self) -> None:
        """torch recurses through nodes that have wrappers, and a deep graph would overflow."""
        for cls in self._getters:
            if self._native._FunctionBase not in base_classes(cls):
                limit_nesting(cls)

    def _sweep(self) -> None:
        lists = self._by_storage.items()
        live = ((storage, [*filter(_Save.live_node, saves)]) for storage, saves in lists)
        self._by_storage = {storage: saves for storage, saves in live if saves}

    def note_write(self, tensor: Any, layout: Callable[[], Layout]) -> None:
        spot, counter = spot_of(calling_frame()), version_counter(self._memory, tensor._cdata)
        base = tensor if tensor._base is None else tensor._base
        is_update = base.requires_grad and not sys.modules["torch"].is_grad_enabled()
        self._last_writes[counter] = spot, is_update
        saves = self._by_storage.get(storage_of(tensor), [])
        saves[:] = filter(_Save.live_node, saves)
        for save in saves:
            raises = save.counter == counter
            is_hit = raises or save.layout.footprint().overlap(layout().footprint()) != 0
            if is_hit and (node := save.live_node()):
                self._spoil(node, spot, is_update, raises=raises)

    def _spoil(self, node: Node, spot: Spot, is_update: bool, *, raises: bool) -> None:
        spoil = Spoil(spot, node.name, node.spot, raises, is_update)
        spoiled = self._spoiled.setdefault(spoil, _Spoiled(spoil, weakref.ref(node)))
        spoiled.node = weakref.ref(node)
        if not any(each is spoiled for each in node.spoils):
            node.spoils.append(spoiled)

    def reach(self, node: Node) -> None:
        """A backward() is about to run a node, perhaps in a thread of its own."""
        self._has_run_backward = True
        for spoiled in node.spoils:
            spoiled.spoil = spoiled.spoil._replace(was_reached=True)
        node.is_released = not self._native._autograd._get_current_graph_task_keep_graph()
        self._on_backward()

    def conclude(self) -> list[Spoil]:
        nodes = list(self._nodes)
        for node in nodes:
            node.hook.remove()
        if self._count > _DEEP:
            self._keep_destruction_shallow()
        # A branch that died unused does no harm, unless the whole result was simply dropped.
        is_dropped = not (nodes or self._has_run_backward)
        return [
            each.spoil
            for each in self._spoiled.values()
            if each.spoil.was_reached or is_dropped or each.node() is not None
        ]


class _Reached:
    def __init__(self, saves: Saves, node: Node) -> None:
        self._saves, self._node = saves, weakref.ref(node)

    def __call__(self, gradients: object) -> None:
        if (node := self._node()) is not None:
            self._saves.reach(node)


def _is_stale(function: Any, name: str) -> bool:
    """Unpacking checks the version. These have no hooks, so nothing else happens."""
    try:
        getattr(function, name)
    except RuntimeError:
        return True
    return False
