"""The autograd graph: its nodes, what they saved, and their hooks.

Saved tensors are read raw. The ordinary accessors would run unpack hooks and recompute checkpoints.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensorscope._native.heap.memory import trusted_word, trusted_words
from tensorscope._native.heap.trashcan import limit_nesting
from tensorscope.adapters.pointers import WORD, follow, is_pointer
from tensorscope.adapters.scene import Scene
from tensorscope.adapters.stored import base_classes, getter, type_name
from tensorscope.adapters.torch.layout import autograd_layout
from tensorscope.adapters.torch.storages import Storages
from tensorscope.model.graph import GRAPH_STEP, HIDDEN, LEAF_STEP, NO_POSITION, Kind, Role

_RAW = "_raw_saved_"
_LARGEST_NODE_WORDS = 160
_MOST_HOOKS = 1000
_DEEP = 1000


class NodeType(NamedTuple):
    cls: type
    kind: Kind
    custom: bool
    next_functions: Callable[[Any], Any]
    saved: list[tuple[str, Callable[[Any], Any]]]  # a step, and the getter for its raw value


class Autograd:
    def __init__(self, scene: Scene, storages: Storages) -> None:
        self._scene = scene
        self._heap = scene.heap
        self._storages = storages
        self._torch: Any = sys.modules["torch"]._C
        self._tensor_address = getter(self._torch.TensorBase, "_cdata")
        self._layout = autograd_layout()
        self._types: dict[int, NodeType] = {}
        self._seen: set[int] = set()
        self._wrappers: list[tuple[int, int, str]] = []  # node, C++ address, device
        if self._layout is None:
            scene.note(
                "This version of torch hides its autograd hooks, so what they hold shows as native."
            )

    def read_from(self, tensor_node: int, function: object, device: str) -> None:
        """Link a tensor to its grad_fn, and read all of the graph behind it that is new."""
        pending = [(tensor_node, function, GRAPH_STEP)]
        while pending:
            source, function, step = pending.pop()
            node = self._scene.hold(source, function, step)
            if node in self._seen:
                continue
            self._seen.add(node)
            node_type = self._types.get(id(type(function))) or self._learn(type(function))
            if len(self._seen) % _DEEP == 0:
                self._keep_destruction_shallow()
            self._heap.describe(node, node_type.kind)
            for index, (following, _) in enumerate(node_type.next_functions(function)):
                if following is not None:
                    pending.append((node, following, f".next_functions[{index}][0]"))
            for saved_step, get in node_type.saved:
                self._read_saved(node, function, saved_step, get)
            if node_type.kind.type == "AccumulateGrad":
                self.hold_tensor(node, function.variable, LEAF_STEP)  # type: ignore[attr-defined]
            self._read_struct(node, function, node_type, device)

    def hold_tensor(
        self, node: int, tensor: object, step: str, position: int = NO_POSITION
    ) -> None:
        self._storages.owners[self._tensor_address(tensor)] -= 1
        self._heap.link(node, self._heap.node(tensor), step, HIDDEN, position)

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

    def hold_saved(self, node: int, saved: Any, step: str, position: int) -> None:
        value = None if saved is None else saved.data
        if value is None and (saved is None or saved.unpack_hook is None):
            return
        if saved.unpack_hook is None:
            self.hold_tensor(node, value, step, position)
            return
        # Under saved_tensors_hooks, C++ holds the packed value and both hooks as Python objects.
        self._scene.hold(node, value, f".<packed {step.lstrip('._')}>", position)
        self._scene.hold(node, saved.unpack_hook, ".<unpack hook>")
        if self._layout is not None:
            pack_hook = follow(self._scene.memory, id(saved), self._layout.pack_hook)
            self._hold_address(node, pack_hook, ".<pack hook>")

    def _read_struct(self, node: int, function: object, node_type: NodeType, device: str) -> None:
        if self._layout is None:
            return
        for table in self.hook_tables(function, node_type):
            self._scene.hold(node, table, ".<hooks>")
        if node_type.kind.type == "CopySlices":
            address = trusted_word(id(function), self._layout.builtin_node)
            self._wrappers.append((node, trusted_word(address, self._layout.wrapped_node), device))

    def hook_tables(self, function: object, node_type: NodeType) -> list[object]:
        """The dicts of a node's Python hooks."""
        layout, tables = self._layout, []
        if layout is None:
            return []
        index = layout.custom_node if node_type.custom else layout.builtin_node
        address = trusted_word(id(function), index)
        for vector in layout.hook_vectors:
            begin, end = trusted_words(address + vector * WORD, 2)
            for hook in range(begin, end, WORD)[:_MOST_HOOKS] if begin != end else ():
                table = self._heap.find(follow(self._scene.memory, hook, (0, layout.hook_dict)))
                if table is not None:
                    tables.append(self._heap.object(table))
        return tables

    def nodes(self) -> Iterator[tuple[int, Any, NodeType]]:
        """Each node that has been read, with its Python object."""
        for node in self._seen:
            function = self._heap.object(node)
            yield node, function, self._types[id(type(function))]

    def _hold_address(self, node: int, address: int, step: str) -> None:
        target = self._heap.find(address)
        if target is not None:
            self._scene.hold(node, self._heap.object(target), step)

    def finish(self) -> None:
        """Look inside the nodes that record a write through a view, which expose nothing.

        This comes last, when it is known which tensors have owners that nothing accounts for.
        """
        memory = self._scene.memory
        for node, address, device in self._wrappers:
            if not address:
                continue
            # glibc keeps a block's size just before it. Elsewhere this reads a little too far.
            size = memory.words(address - WORD, 1)[0] // WORD - 1
            count = size if 32 < size < _LARGEST_NODE_WORDS else _LARGEST_NODE_WORDS
            for word in filter(is_pointer, memory.words(address, count)):
                self._storages.link_unexplained_tensor(node, word, ".<saved tensor>", device)
        self._wrappers.clear()
