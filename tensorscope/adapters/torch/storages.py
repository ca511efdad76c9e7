"""A node for each storage, and the reconciliation of torch's own reference counts."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tensorscope._native.heap.memory import trusted_word, trusted_words
from tensorscope.adapters.scene import Scene
from tensorscope.adapters.torch.layout import storage_layout
from tensorscope.model.graph import HIDDEN, INFERRED, VIEW, Kind, Role

_STORAGE = Kind("storage", Role.STORAGE)
_TO_STORAGE = HIDDEN | VIEW
_UNWRAPPED = Kind("Tensor", Role.ARRAY, "a tensor in C++")


class Storages:
    """Storages and tensors are known by the addresses of their C++ objects."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._heap = scene.heap
        self._layout = storage_layout()
        self._nodes: dict[int, int | None] = {}
        self._spans: dict[int, tuple[str, int, int]] = {}  # by a storage's node
        self._origins: dict[str, int] = {}
        self._storage_of: dict[int, int] = {}  # from a tensor's node to its storage's
        # By a storage's address: how many of its users nothing has accounted for.
        self._users: dict[int, int] = defaultdict(int)
        self._use_count = sys.modules["torch"]._C._storage_Use_Count
        # By a tensor's address: its node, and how many C++ owners nothing has accounted for.
        self.tensors: dict[int, int] = {}
        self.owners: dict[int, int] = defaultdict(int)
        if self._layout is None:
            scene.note(
                "This version of torch hides its storages' sizes, so they were read through "
                "untyped_storage(), and NumPy arrays behind tensors may be missing."
            )

    def link_tensor(self, node: int, tensor: Any, address: int, device: str) -> bool:
        """Link a node to a tensor's storage. Returns whether that has any memory."""
        if self._layout is None:
            return self.link_storage(node, tensor.untyped_storage(), device)
        return self._link(node, trusted_word(address, self._layout.tensor_storage), device)

    def link_alias(self, node: int, alias: Any, address: int, device: str) -> None:
        """Link a node to a storage through a temporary tensor, which is not one of its users."""
        storage = sys.modules["torch"]._C._storage_address(alias)
        is_new = storage not in self._nodes
        self.link_tensor(node, alias, address, device)
        if is_new:  # so its count was read just now
            self._users[storage] -= 1

    def link_storage(self, node: int, storage: Any, device: str) -> bool:
        if self._layout is None and storage._cdata not in self._nodes:
            data = 0 if device == "meta" else storage.data_ptr()
            self._add(storage._cdata, device, data, storage.nbytes(), plain=storage.resizable())
        return self._link(node, storage._cdata, device)

    def _link(self, node: int, address: int, device: str) -> bool:
        storage = self._storage_at(address, device)
        if storage is None:
            return False
        self._heap.link(node, storage, "", _TO_STORAGE)
        self._storage_of[node] = storage
        self._users[address] -= 1
        return True

    def _storage_at(self, address: int, device: str) -> int | None:
        layout = self._layout
        if address in self._nodes or layout is None or not address:
            return self._nodes.get(address)
        words = trusted_words(address, 8)
        # Read now: another thread may free the storage before the counts are compared.
        self._users[address] += self._use_count(address)
        data, context = words[layout.data], words[layout.context]
        if context == data:
            return self._add(address, device, data, words[layout.nbytes], True)

        exact = words[layout.deleter] != layout.blob_deleter
        node = self._add(address, device, data, words[layout.nbytes], plain=False, claim=False)
        if node is not None:
            owner = self._scene.find_owner(context, device, data, words[layout.deleter])
            nbytes = words[layout.nbytes]
            self._scene.claim(node, device, data, nbytes, "torch", exact=exact, owner=owner)
        return node

    def _add(
        self, address: int, device: str, data: int, nbytes: int, plain: bool, claim: bool = True
    ) -> int | None:
        # Meta, fake and wrapper tensors report a size, at address 0.
        if not data or not nbytes:
            self._nodes[address] = None
            return None
        node = self._nodes[address] = self._heap.virtual(_STORAGE)
        self._spans[node] = device, data, nbytes
        if plain:
            if device not in self._origins:
                self._origins[device] = self._heap.origin(device, "torch")
            self._heap.own(node, self._origins[device], data, nbytes)
        elif claim:
            self._scene.claim(node, device, data, nbytes, "torch", exact=False)
        return node

    # Objects that were found by address alone

    def owner_at(self, address: int, data: int, device: str) -> int | None:
        """The node of the C++ tensor or storage at this address, if its memory covers `data`."""
        layout = self._layout
        if layout is None:
            return None
        vtable = self._scene.memory.words(address, 1)[0]
        is_tensor = vtable == layout.tensor_vtable
        storage = self._storage_address(address) if is_tensor else address
        words = self._scene.memory.words(storage, 8) if is_tensor or vtable else [0]
        if words[0] != layout.storage_vtable:
            return None
        if not 0 <= data - words[layout.data] < words[layout.nbytes]:
            return None
        if is_tensor:
            return self._adopt(address, device)
        self._users[storage] -= 1
        return self._storage_at(storage, device)

    def link_unexplained_tensor(self, node: int, address: int, step: str, device: str) -> None:
        """Link a node to the C++ tensor at this address, if it is one with an owner to spare."""
        layout = self._layout
        if layout is None or self._scene.memory.words(address, 1)[0] != layout.tensor_vtable:
            return
        if address not in self.tensors or self.owners[address] > 0:
            self._heap.link(node, self._adopt(address, device), step, HIDDEN | INFERRED)

    def _storage_address(self, tensor: int) -> int:
        assert self._layout is not None
        return self._scene.memory.words(tensor, 8)[self._layout.tensor_storage]

    def _adopt(self, address: int, device: str) -> int:
        self.owners[address] -= 1
        if address not in self.tensors:
            self.tensors[address] = self._heap.virtual(_UNWRAPPED)
            self._link(self.tensors[address], self._storage_address(address), device)
        return self.tensors[address]

    # Reconciliation

    def report_unexplained(self) -> None:
        """Record the C++ owners that no edge stands for, so that they get a `native` holder."""
        for address, count in self.owners.items():
            if count > 0:
                self._heap.add_unexplained(self.tensors[address], count)
        for address, count in self._users.items():
            if count > 0 and (node := self._nodes.get(address)) is not None:
                self._heap.add_unexplained(node, count)

    def users_between(self, device: str, low: int, high: int) -> Iterator[tuple[int, int, int]]:
        """Each node whose storage lies between two addresses, with that storage's span."""
        spans = {
            storage: (address, nbytes)
            for storage, (own_device, address, nbytes) in self._spans.items()
            if own_device == device and address < high and low < address + nbytes
        }
        for node, storage in self._storage_of.items() if spans else ():
            if storage in spans:
                yield node, *spans[storage]

    def span_of(self, node: int) -> tuple[str, int, int] | None:
        """The device, address and size of a storage, or of a tensor's storage."""
        return self._spans.get(self._storage_of.get(node, node))
