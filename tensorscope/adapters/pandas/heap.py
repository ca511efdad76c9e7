"""pandas. Its blocks and indexes hold ordinary arrays, so the walk finds them without help."""

import functools
import sys
from collections.abc import Mapping
from itertools import islice
from typing import Any

from tensorscope._native.heap.memory import words_of
from tensorscope.adapters.base.heap import Describer, HeapAdapter, Reader
from tensorscope.adapters.base.pointers import is_pointer
from tensorscope.adapters.base.stored import is_instance, stored_attributes, type_name
from tensorscope.model.graph import Kind, Role
from tensorscope.model.steps import SUBJECT

# copy() shares the index and any Arrow column, and so does taking rows in their own order.
_TAKE = f"{SUBJECT}.iloc[::-1].take(range(len({SUBJECT}))[::-1])"
_FEW_ROWS = 1000
_MOST_LABELS = 3
_LONGEST_LABEL = 30


class PandasAdapter(HeapAdapter):
    def readers(self) -> Mapping[type, Reader]:
        return {
            sys.modules["pandas._libs.hashtable"].HashTable: self._read_hash_table,
            sys.modules["pandas._libs.internals"].BlockManager: self._read_manager,
        }

    def describers(self) -> Mapping[type, Describer]:
        api = sys.modules[self.library.module]
        return {
            api.DataFrame: functools.partial(_describe, "DataFrame"),
            api.Series: functools.partial(_describe, "Series"),
            api.Index: _describe_index,
            sys.modules["pandas._libs.arrays"].NDArrayBacked: _describe_array,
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

    def _read_manager(self, node: int, manager: Any) -> None:
        """Say which columns each block has, since paths only number the blocks."""
        axes = manager.axes
        if len(axes) != 2 or not _has_plain_labels(axes[0]) or len(axes[1]) < _FEW_ROWS:
            return
        for block in manager.blocks:
            labels = [axes[0][position] for position in islice(block.mgr_locs, _MOST_LABELS)]
            if all(type(label) is str for label in labels):
                more = ", …" if len(block.mgr_locs) > len(labels) else ""
                detail = ", ".join(repr(label[:_LONGEST_LABEL]) for label in labels) + more
                kind = Kind(type_name(type(block)), Role.COLUMNS, detail)
                self.scene.heap.describe(self.scene.heap.node(block), kind)

    def _read_hash_table(self, node: int, table: Any) -> None:
        # The first look-up in an index builds this table, which is often larger than the index.
        heap = self.scene.heap
        heap.describe(node, Kind(type_name(type(table)), Role.STORAGE, "an index's hash table"))
        is_built = (
            sum(map(is_pointer, words_of(table)[2:])) > 1
        )  # its methods, and the table itself
        if is_built and hasattr(table, "sizeof") and len(table) > 1000:
            heap.own(node, heap.origin("cpu", "pandas"), 0, table.sizeof())


def _has_plain_labels(index: object) -> bool:
    """Reading a label from anybody else's index or extension array would run their code."""
    pandas, numpy = sys.modules["pandas"], sys.modules["numpy"]
    labels: Any = stored_attributes(index).get("_data")
    arrays = (pandas.arrays.StringArray, pandas.arrays.ArrowStringArray)
    # An array of anything but objects has no names, and may lie in a file.
    has_names = labels.dtype == object if type(labels) is numpy.ndarray else False
    return type(index) is pandas.Index and (has_names or any(type(labels) is a for a in arrays))


def _describe(name: str, table: object) -> Kind:
    manager = stored_attributes(table).get("_mgr")
    if manager is None:
        return Kind(type_name(type(table)), Role.TABLE, f"{name}[]")
    # The manager's axes are reversed. Their lengths involve no data.
    shape = [len(axis) for axis in manager.axes[::-1]]
    copy = ".copy()" if _copies_deeply(manager) else _TAKE if shape[0] > 1 else ""
    return Kind(type_name(type(table)), Role.TABLE, f"{name}{shape}", copy=copy)


def _describe_index(index: object) -> Kind:
    arrow = sys.modules["pandas"].arrays.ArrowExtensionArray
    has_arrow = is_instance(stored_attributes(index).get("_data"), arrow)
    return Kind(type_name(type(index)), copy="" if has_arrow else ".copy(deep=True)")


def _describe_array(array: object) -> Kind:
    return Kind(type_name(type(array)), copy=".copy()")


def _copies_deeply(manager: Any) -> bool:
    pandas = sys.modules["pandas"]
    has_arrow = any(
        is_instance(block.values, pandas.arrays.ArrowExtensionArray) for block in manager.blocks
    )
    return not has_arrow and is_instance(manager.axes[-1], pandas.RangeIndex)
