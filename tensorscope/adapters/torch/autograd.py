"""The autograd graph: its nodes, what they saved, and their hooks.

Saved tensors are read raw. The ordinary accessors would run unpack hooks and recompute checkpoints,
and the harmless ones are missing before torch 2.10 and unsafe beside a running backward().
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from tensorscope._native.heap.memory import words_of
from tensorscope._native.heap.trashcan import limit_nesting
from tensorscope.adapters.base.pointers import WORD, follow, is_pointer
from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.base.stored import base_classes, getter, type_name
from tensorscope.adapters.base.versions import title_of
from tensorscope.adapters.torch.counts import is_alive
from tensorscope.adapters.torch.structs import autograd_offsets, saved_offsets
from tensorscope.adapters.torch.tensors import Tensors
from tensorscope.model.graph import NO_POSITION, Kind, Role
from tensorscope.model.steps import GRAPH_STEP, LEAF_STEP

_RAW = "_raw_saved_"
_LARGEST_NODE_WORDS = 160
_MOST_HOOKS = 1000
_DEEP = 1000
# About what C++ allocates for each node with its edges, and for each value that it can save.
_NODE_BYTES, _SAVED_BYTES = 600, 96


class NodeType(NamedTuple):
    cls: type
    kind: Kind
    custom: bool
    next_functions: Callable[[Any], Any]
    saved: list[tuple[str, Callable[[Any], Any]]]  # a step, and the getter for its raw value


class Autograd:
    def __init__(self, scene: Scene, tensors: Tensors) -> None:
        self._scene = scene
        self._heap, self._memory = scene.heap, scene.memory
        self._tensors = tensors
        self._torch: Any = sys.modules["torch"]._C
        self._grad_fn = getter(self._torch.TensorBase, "grad_fn")
        self._offsets, self._saved_offsets = autograd_offsets(), saved_offsets()
        self._types: dict[int, NodeType] = {}
        self._seen: set[int] = set()
        self._wrappers: list[tuple[int, int]] = []  # node, C++ address
        # By node, its unpack hooks and what they will be given.
        self.unpacking: dict[int, list[object]] = defaultdict(list)
        self.version_checks: list[tuple[int, int]] = []  # a node, and a tensor that it saved
        if self._offsets is None:
            scene.note(
                f"{title_of('torch')} hides its autograd hooks, so what they hold shows as native."
            )
        if self._saved_offsets is None:
            scene.note(f"{title_of('torch')} hides what autograd saves, so graphs hold more.")

    def read_from(self, tensor_node: int, tensor: object, address: int) -> None:
        """Link a tensor to its grad_fn, and read all of the graph behind it that is new."""
        if self._is_being_detached(address) or (function := self._grad_fn(tensor)) is None:
            return
        pending = [(tensor_node, function, GRAPH_STEP)]
        while pending and not self._scene.is_spent():
            source, function, step = pending.pop()
            node = self._scene.hold(source, function, step)
            if node in self._seen:
                continue
            self._seen.add(node)
            node_type = self._types.get(id(type(function))) or self._learn(type(function))
            if len(self._seen) % _DEEP == 0:
                self._keep_destruction_shallow()
            self._heap.describe(node, node_type.kind)
            self._heap.add_overhead(node, _NODE_BYTES + _SAVED_BYTES * len(node_type.saved))
            for index, (following, _) in enumerate(node_type.next_functions(function)):
                if following is not None:
                    pending.append((node, following, f".next_functions[{index}][0]"))
            for saved_step, get in node_type.saved:
                self._read_saved(node, function, saved_step, get)
            if node_type.kind.type == "AccumulateGrad":
                self._tensors.hold(node, function.variable, LEAF_STEP)
            self._read_struct(node, function, node_type)

    def _is_being_detached(self, tensor: int) -> bool:
        route = None if self._offsets is None else self._offsets.counted_node
        return route is not None and not is_alive(self._memory, follow(self._memory, tensor, route))

    def _keep_destruction_shallow(self) -> None:
        """torch frees bare nodes in a loop, but recurses through those that have wrappers.

        The wrappers that were made to read a deep graph stay, and would overflow the stack.
        """
        for node_type in self._types.values():
            if not node_type.custom:  # a Python class takes care of this itself
                limit_nesting(node_type.cls)

    def _learn(self, cls: type) -> NodeType:
        custom = self._torch._FunctionBase in base_classes(cls)
        base = self._torch._FunctionBase if custom else cls
        saved = [
            (".saved_tensors" if custom else f"._saved_{name[len(_RAW) :]}", getter(base, name))
            for name in vars(base)
            if name.startswith(_RAW)
        ]
        kind = Kind(type_name(cls), Role.AUTOGRAD)
        self._types[id(cls)] = NodeType(cls, kind, custom, getter(base, "next_functions"), saved)
        return self._types[id(cls)]

    def _read_saved(self, node: int, function: object, step: str, get: Any) -> None:
        try:
            saved = get(function)
        except RuntimeError:  # backward() has released them
            return
        if type(saved) is not tuple:
            self.hold_saved(node, saved, step, NO_POSITION)
            return
        for position, item in enumerate(saved):
            self.hold_saved(node, item, step, position)

    def hold_saved(self, node: int, saved: object, step: str, position: int) -> None:
        offsets, memory = self._saved_offsets, self._memory
        if saved is None or offsets is None:
            return
        words = memory.words(words_of(saved)[offsets.struct], offsets.hooks + 1)
        if not words[offsets.hooks]:
            get = partial(getattr, saved, "data", None)
            held = self._tensors.hold_address(node, words[offsets.tensor], get, step, position)
            self._note_saved(node, held)
            return
        # Under saved_tensors_hooks, C++ holds the packed value and both hooks as Python objects.
        hooks = memory.words(words[offsets.hooks], 4)
        if hooks[0] != offsets.hooks_vtable:
            return
        packed, unpack, pack = (
            memory.object_at(hooks[word]) for word in (offsets.packed, offsets.unpack, offsets.pack)
        )
        self._scene.hold(node, packed, f".<packed {step.lstrip('._')}>", position)
        self._scene.hold(node, unpack, ".<unpack hook>")
        self._scene.hold(node, pack, ".<pack hook>")
        self.unpacking[node] += unpack, packed

    def _note_saved(self, node: int, tensor: int | None) -> None:
        if tensor is not None:
            self.version_checks.append((node, tensor))

    def _read_struct(self, node: int, function: object, node_type: NodeType) -> None:
        if self._offsets is None:
            return
        for table in self.hook_tables(function, node_type):
            self._scene.hold(node, table, ".<hooks>")
        if node_type.kind.type == "CopySlices":
            address = words_of(function)[self._offsets.builtin_node]
            self._wrappers.append((node, self._memory.word(address, self._offsets.wrapped_node)))

    def hook_tables(self, function: object, node_type: NodeType) -> list[object]:
        """The dicts of a node's Python hooks."""
        offsets, tables = self._offsets, []
        if offsets is None:
            return []
        address = words_of(function)[
            offsets.custom_node if node_type.custom else offsets.builtin_node
        ]
        words = self._memory.words(address, max(offsets.hook_vectors) + 2)
        for vector in offsets.hook_vectors:
            for hook in range(words[vector], words[vector + 1], WORD)[:_MOST_HOOKS]:
                table = self._heap.find(follow(self._memory, hook, (0, offsets.hook_dict)))
                if table is not None:
                    tables.append(self._heap.object(table))
        return tables

    def nodes(self) -> Iterator[tuple[int, Any, NodeType]]:
        """Each node that has been read, with its Python object."""
        for node in self._seen:
            function = self._heap.object(node)
            yield node, function, self._types[id(type(function))]

    def link_opaque_nodes(self) -> None:
        """Look inside the nodes that record a write through a view, which expose nothing."""
        memory = self._memory
        for node, address in self._wrappers:
            if not address:
                continue
            # glibc keeps a block's size just before it. Elsewhere this reads a little too far.
            size = memory.words(address - WORD, 1)[0] // WORD - 1
            count = size if 32 < size < _LARGEST_NODE_WORDS else _LARGEST_NODE_WORDS
            for word in filter(is_pointer, memory.words(address, count)):
                self._note_saved(
                    node, self._tensors.link_unexplained(node, word, ".<saved tensor>")
                )
        self._wrappers.clear()
