"""A node for each storage, and the reconciliation of torch's own reference counts."""

from __future__ import annotations

import sys
from collections import defaultdict
from typing import Any

from tensorscope._native.heap.memory import trusted_word, trusted_words
from tensorscope._native.heap.storages import StorageTable
from tensorscope.adapters.scene import Scene
from tensorscope.adapters.torch.layout import storage_layout
from tensorscope.model.graph import HIDDEN, INFERRED, Kind, Role

_STORAGE = Kind("storage", Role.STORAGE)
_UNWRAPPED = Kind("Tensor", Role.ARRAY, "a tensor in C++")


class Storages:
    """Storages and tensors are known by the addresses of their C++ objects."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._heap = scene.heap
        self._layout = layout = storage_layout()
        words = None if layout is None else (layout.data, layout.context, layout.nbytes)
        use_count = sys.modules["torch"]._C._storage_Use_Count
        self.table = StorageTable(scene.heap, "torch", _STORAGE, use_count, words)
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
        is_new = storage not in self.table
        if self.link_tensor(node, alias, address, device) and is_new:
            self.table.explain(storage)  # its count was read just now

    def link_storage(self, node: int, storage: Any, device: str) -> bool:
        if self._layout is None and storage._cdata not in self.table:
            data = 0 if device == "meta" else storage.data_ptr()
            nbytes, owns = storage.nbytes(), storage.resizable()
            added = self.table.add(storage._cdata, device, data, nbytes, owns)
            if added is not None and not owns:
                self._scene.claim(added, device, data, nbytes, "torch", exact=False)
        return self._link(node, storage._cdata, device)

    def _link(self, node: int, address: int, device: str) -> bool:
        if not address:
            return False
        if not self.table.read(address, device):
            self._read_foreign(address, device)
        return self.table.link(node, address)

    def _read_foreign(self, address: int, device: str) -> None:
        """Add a storage whose memory is, or may be, some other object's."""
        layout, words = self._layout, trusted_words(address, 8)
        assert layout is not None
        data, nbytes, deleter = words[layout.data], words[layout.nbytes], words[layout.deleter]
        # Meta, fake and wrapper tensors report a size, at address 0, and get no node.
        node = self.table.add(address, device, data, nbytes, False)
        if node is not None:
            owner = self._scene.find_owner(words[layout.context], device, data, deleter)
            exact = deleter != layout.blob_deleter
            self._scene.claim(node, device, data, nbytes, "torch", exact=exact, owner=owner)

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
        if not self.table.read(storage, device):
            self._read_foreign(storage, device)
        return self.table.explain(storage)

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
        self.table.report_unexplained()
