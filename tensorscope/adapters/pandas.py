"""pandas. Its blocks and indexes hold ordinary arrays, so the walk finds them without help."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from typing import Any

from tensorscope.adapters.protocol import Adapter, Describer, Reader
from tensorscope.adapters.stored import stored_attributes, type_name
from tensorscope.model.graph import Kind, Role


class PandasAdapter(Adapter):
    library = "pandas"
    module = "pandas.core.api"

    def readers(self) -> Mapping[type, Reader]:
        return {sys.modules["pandas._libs.hashtable"].HashTable: self._read_hash_table}

    def describers(self) -> Mapping[type, Describer]:
        api = sys.modules[self.module]
        return {
            api.DataFrame: functools.partial(_describe, "DataFrame"),
            api.Series: functools.partial(_describe, "Series"),
        }

    def fields(self) -> Mapping[type, tuple[str, ...]]:
        internals, arrays = (
            sys.modules[f"pandas._libs.{name}"] for name in ("internals", "arrays")
        )
        return {
            internals.Block: ("values",),
            internals.BlockManager: ("blocks", "axes"),
            arrays.NDArrayBacked: ("_ndarray",),
        }

    def _read_hash_table(self, node: int, table: Any) -> None:
        # The first look-up in an index builds this table, which is often larger than the index.
        heap = self.scene.heap
        heap.describe(node, Kind(type_name(type(table)), Role.STORAGE, "an index's hash table"))
        if hasattr(table, "sizeof") and len(table) > 1000:
            heap.own(node, heap.origin("cpu", "pandas"), 0, table.sizeof())


def _describe(name: str, table: object) -> Kind:
    manager = stored_attributes(table).get("_mgr")
    # The manager's axes are reversed. Their lengths involve no data.
    shape = "" if manager is None else ", ".join(str(len(axis)) for axis in manager.axes[::-1])
    return Kind(type_name(type(table)), Role.TABLE, f"{name}[{shape}]", copy=".copy()")
