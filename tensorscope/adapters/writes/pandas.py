"""Writes to pandas objects: which blocks they touch, and whether pandas copies those first."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensorscope.adapters.stored import is_instance, stored_attributes
from tensorscope.adapters.writes.numpy import WHOLE_TARGET, ArrayTarget, is_scalar
from tensorscope.adapters.writes.protocol import (
    NotAWrite,
    Plan,
    Region,
    Target,
    Write,
    first_line,
    require_inherited,
)
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import DATA, NO_INDEX, Undecided

# With inplace=True these write into the existing arrays. The others build a new table.
_FILLING = frozenset(
    ("fillna", "ffill", "bfill", "interpolate", "replace", "clip", "mask", "where")
)
_ALL = slice(None)
_MOST_LABELS = 10_000
_MAY_ENLARGE = "If a row label is new, pandas enlarges the table instead, which copies it."


def target_for(value: Any) -> Target | None:
    api = sys.modules["pandas.core.api"]
    if is_instance(value, api.Index):
        return _IndexTarget(value)
    for base in (api.DataFrame, api.Series):
        if is_instance(value, base):
            require_inherited(value, base, "__getitem__", "__setitem__", "loc", "iloc")
            return _TableTarget(value)
    return None


def _copies_on_write() -> bool:
    pandas = sys.modules["pandas"]
    return (
        int(pandas.__version__.partition(".")[0]) >= 3 or pandas.options.mode.copy_on_write is True
    )


class _IndexTarget(Target):
    def plan(self, write: Write) -> Plan:
        if write.how == "method":
            raise NotAWrite
        if write.how == "operator" and write.index is NO_INDEX:
            return Plan().add("copies", "an Index is immutable, so the name gets a new one")
        return Plan().add("forbidden", "an Index is immutable")


class _Temporary(Target):
    """The result of indexing a table, in the middle of a statement."""

    def attribute(self, name: str) -> object:
        return self

    def item(self, index: object) -> object:
        return self

    def plan(self, write: Write) -> Plan:
        if write.how == "method" and write.keywords.get("inplace") is not True:
            raise NotAWrite
        if not _copies_on_write():
            raise Undecided(
                "without copy-on-write, chained assignment may or may not reach the table"
            )
        return Plan().add(
            "copies",
            "this is chained assignment: it changes a temporary copy, and never the table. "
            "Select rows and columns in one `.loc[]`",
        )


class _TableTarget(Target):
    def __init__(self, value: Any, accessor: str = "") -> None:
        super().__init__(value)
        self._accessor = accessor
        self._manager = stored_attributes(value)["_mgr"]
        self._is_frame = len(self._manager.axes) == 2

    def attribute(self, name: str) -> object:
        if name in ("loc", "iloc", "at", "iat"):
            return _TableTarget(self.value, name)
        blocks = self._manager.blocks
        if name == "values" and len(blocks) == 1 and _is_ndarray(blocks[0].values):
            array = ArrayTarget.of(blocks[0].values)
            array.writeable &= not _copies_on_write()
            return _Values(self.value, array.viewing(array.layout.transposed()))
        if self._is_frame and not hasattr(type(self.value), name) and self._columns(name, True):
            return _Column(self.value)
        raise LookupError(name)

    def item(self, index: object) -> object:
        return _Temporary(self.value)

    def plan(self, write: Write) -> Plan:
        if write.how == "method" and not (
            write.keywords.get("inplace") is True or write.name == "update"
        ):
            raise NotAWrite
        if write.how == "function":
            raise Undecided("pandas decides at run time what `out=` does to a table")
        if write.how == "method" and write.name not in (*_FILLING, "update"):
            return self._swap(f"`{write.name}` builds a new table and swaps it in", "up to ")
        if write.how == "operator" and write.index is NO_INDEX:
            if not _copies_on_write():
                raise Undecided("without copy-on-write, pandas may write in place or swap arrays")
            return self._swap("pandas computes the result in new arrays and swaps them in")

        rows, columns = self._selection(write.index)
        if columns is None:
            return self._swap("assigning a column replaces its array", nbytes=8 * len(self._rows))
        if rows is None or (not columns and self._is_frame and write.index is not NO_INDEX):
            return self._swap("a new label enlarges the table, which rebuilds its arrays")
        plan = Plan(copy=".copy()", checked=write.how != "assign", changes_object=True)
        plan.notes += [WHOLE_TARGET, _MAY_ENLARGE] if rows is DATA else []
        for block in self._manager.blocks:
            positions = _positions(block, len(self._manager.axes[0])) if self._is_frame else [0]
            chosen = [row for row, position in enumerate(positions) if position in columns]
            if chosen:
                self._plan_block(block, chosen, _ALL if rows is DATA else rows, write, plan)
        return plan

    @property
    def _rows(self) -> Any:
        return self._manager.axes[-1]

    def _swap(self, reason: str, bound: str = "", nbytes: int | None = None) -> Plan:
        if nbytes is None:
            nbytes = sum(block.values.nbytes for block in self._manager.blocks)
        return Plan(changes_object=True).add("copies", f"{reason} ({bound}{format_bytes(nbytes)})")

    def _selection(self, index: object) -> tuple[object, Sequence[int] | None]:
        """Rows and columns by position. None is a new row, or columns that are replaced."""
        everything = range(len(self._manager.axes[0]) if self._is_frame else 1)
        by_label = self._accessor in ("loc", "at")
        if index is NO_INDEX:
            return _ALL, everything
        if not self._accessor:
            if self._is_frame and index is DATA:  # a mask
                return DATA, everything
            if self._is_frame and type(index) is not slice:
                return _ALL, None
            by_label = not (type(index) is slice and type(index.start or index.stop or 0) is int)
        rows, columns = (
            index if self._is_frame and type(index) is tuple and len(index) == 2 else (index, _ALL)
        )
        chosen = self._columns(columns, by_label) if self._is_frame else everything
        return (self._rows_labelled(rows) if by_label else rows), chosen

    def _rows_labelled(self, label: object) -> object:
        if type(label) is slice and label == _ALL:
            return _ALL
        axis = self._rows
        if type(label) not in (int, str):
            return DATA
        if type(axis) is sys.modules["pandas"].RangeIndex:
            labels = range(axis.start, axis.stop, axis.step)
            return labels.index(label) if type(label) is int and label in labels else None
        # A look-up by pandas would build the index's hash table, and leave it there.
        listed = axis.tolist() if len(axis) <= _MOST_LABELS and axis.nlevels == 1 else [DATA]
        if not all(type(each) in (int, str) for each in listed):
            return DATA
        return [position for position, each in enumerate(listed) if each == label] or None

    def _columns(self, key: object, by_label: bool) -> Sequence[int]:
        axis = self._manager.axes[0]
        everything = range(len(axis))
        keys: list[Any] = key if type(key) is list else [key]
        if not by_label and all(type(each) in (int, slice) for each in keys):
            try:
                picks = [everything[each] for each in keys]
            except (IndexError, TypeError):
                raise Undecided("that column position is out of bounds", "forbidden") from None
            return [i for pick in picks for i in (pick if isinstance(pick, range) else [pick])]
        labels = axis.tolist() if by_label and axis.nlevels == 1 else [DATA]
        if not all(type(each) in (str, int) for each in (*labels, *keys)):
            return everything
        if not set(keys) <= set(labels):
            return []
        return [position for position, label in enumerate(labels) if label in keys]

    def _plan_block(
        self, block: Any, chosen: list[int], rows: object, write: Write, plan: Plan
    ) -> None:
        values = block.values
        nbytes = format_bytes(
            values.nbytes * len(chosen) // (len(values) if values.ndim == 2 else 1)
        )
        sharers = [each for ref in block.refs.referenced_blocks if (each := ref()) is not None]
        arrays = _arrays_of(values)
        if write.how == "assign" and write.value is not None and is_scalar(write.value.sample):
            plan.checked = True
            _rehearse(values.dtype, write.value.sample, plan)
        if not arrays:
            plan.add(
                "copies", f"a column of dtype {values.dtype} is rebuilt by any write ({nbytes})"
            )
        elif _copies_on_write() and len(sharers) > 1:
            plan.causes += [each for each in sharers if each is not block]
            plan.add("copies", f"pandas copies {nbytes} first, as another object shares the block")
        for array in arrays if not plan.reasons else ():
            target = ArrayTarget.of(array)
            if not target.writeable:
                plan.add("forbidden", "the column's array is read-only")
            lines = [target.layout]
            if array.ndim == 2 and len(chosen) == len(array) and rows == _ALL:
                lines = [target.layout.transposed()]
            elif array.ndim == 2:
                lines = [line for row in chosen if (line := target.layout.view(row))]
            for line in lines:
                pieces = line.pieces(rows)
                for piece in [line] if pieces is None else pieces:
                    plan.regions.append(Region("cpu", piece.footprint(), array))


class _Column(_Temporary):
    """A column as an attribute."""

    def plan(self, write: Write) -> Plan:
        if write.how == "operator" and write.index is NO_INDEX and _copies_on_write():
            return Plan(changes_object=True).add("copies", "assigning a column replaces its array")
        return super().plan(write)


class _Values(Target):
    def __init__(self, value: Any, array: ArrayTarget) -> None:
        super().__init__(value)
        self._array = array

    def plan(self, write: Write) -> Plan:
        return replace(self._array.plan(write), copy="")


def _is_ndarray(value: object) -> bool:
    return is_instance(value, sys.modules["numpy"].ndarray)


def _positions(block: Any, count: int) -> Sequence[int]:
    indexer = block.mgr_locs.indexer
    return range(count)[indexer] if isinstance(indexer, slice) else list(indexer.tolist())


def _arrays_of(values: Any) -> list[Any]:
    """The NumPy arrays that a write to a block's values goes into."""
    core = sys.modules["pandas.core.arrays"]
    if _is_ndarray(values):
        return [values]
    if is_instance(values, core.BaseMaskedArray):
        return [values._data, values._mask]
    if is_instance(values, sys.modules["pandas._libs.arrays"].NDArrayBacked):
        return [values._ndarray]
    if is_instance(values, core.ArrowExtensionArray):
        return []
    raise Undecided(f"columns of dtype {values.dtype} are not understood")


def _rehearse(dtype: Any, value: object, plan: Plan) -> None:
    """Assign to one element of our own, to learn if the column can hold the value."""
    numpy = sys.modules["numpy"]
    if not is_instance(dtype, numpy.dtype) or dtype.kind not in "biufc":
        return
    element = sys.modules["pandas"].Series(numpy.ones(1, dtype))
    try:
        with warnings.catch_warnings(action="ignore"):
            element.iloc[0] = value
    except (TypeError, ValueError, OverflowError) as error:
        plan.refuse_operand(f"pandas raises {first_line(error)}")
    if element.dtype != dtype:
        plan.add("copies", f"the value turns the column from {dtype} into {element.dtype}")
