"""From an index into a table to positions. pandas' own look-up would leave a hash table behind."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorscope.model.writes import DATA, MASK, NO_INDEX, Undecided

ALL = slice(None)
_MOST_LABELS = 10_000


class Selection(NamedTuple):
    rows: object  # an index by position, DATA or MASK; None for a new label
    columns: Sequence[int]  # empty for a new label
    may_enlarge: bool = False  # a row label could not be looked up


def is_pandas_2() -> bool:
    return int(sys.modules["pandas"].__version__.partition(".")[0]) < 3


def picks_rows(key: object) -> bool:
    """Whether `frame[key]` selects rows, and not columns."""
    if key is DATA:
        raise Undecided("only running shows if the key is a mask or names columns: use `.loc[]`")
    is_mask = key is MASK or (type(key) is list and {type(each) for each in key} == {bool})
    return is_mask or type(key) is slice


def select(axes: Sequence[Any], accessor: str, key: object) -> Selection:
    """`axes` are a manager's: a frame's columns, and then the rows."""
    is_frame, index = len(axes) == 2, axes[-1]
    columns: Sequence[int] = range(len(axes[0]) if is_frame else 1)
    if key is NO_INDEX:
        return Selection(ALL, columns)
    by_label = accessor in ("loc", "at") or (not accessor and not _is_positional(key, index))
    if is_frame and type(key) is tuple and len(key) == 2:
        chosen = columns_of(axes[0], key[1], by_label)
        # On a MultiIndex, the pair may be two levels of a row's label.
        is_ambiguous = by_label and index.nlevels > 1 and is_label(key[0]) and is_label(key[1])
        key, columns = key[0], columns if is_ambiguous else chosen
    if not by_label or key is MASK or (type(key) is slice and key == ALL):
        return Selection(key, columns)
    rows = _rows_labelled(index, key)
    return Selection(rows, columns, may_enlarge=rows is DATA and type(key) is not slice)


def _is_positional(key: object, index: Any) -> bool:
    """Whether plain `[]` counts rows. On pandas 2 that depends on the kind of index."""
    kind = getattr(index.dtype, "kind", "O")
    if type(key) is slice:
        is_counted = all(type(bound) in (int, type(None)) for bound in (key.start, key.stop))
        return is_counted and not (is_pandas_2() and kind == "f")
    if type(key) is not int or not is_pandas_2() or index.nlevels > 1:
        return False
    labels = _labels(index)
    return kind in "mM" or (labels is not None and all(type(each) is str for each in labels))


def is_label(key: object) -> bool:
    return type(key) in (int, str)


def _labels(axis: Any) -> list[Any] | None:
    """None unless they are few, and compare without running anyone's code."""
    if len(axis) > _MOST_LABELS or axis.nlevels > 1:
        return None
    labels: list[Any] = axis.tolist()
    return labels if all(map(is_label, labels)) else None


def _rows_labelled(index: Any, label: object) -> object:
    if not is_label(label):
        return DATA
    if type(index) is sys.modules["pandas"].RangeIndex:
        numbers = range(index.start, index.stop, index.step)
        return numbers.index(label) if type(label) is int and label in numbers else None
    labels = _labels(index)
    if labels is None:
        return DATA
    return [position for position, each in enumerate(labels) if each == label] or None


def columns_of(axis: Any, key: object, by_label: bool) -> Sequence[int]:
    """All of them, where the key depends on data."""
    everything = range(len(axis))
    keys: list[Any] = key if type(key) is list else [key]
    if not by_label and all(type(each) in (int, slice) for each in keys):
        try:
            picks = [everything[each] for each in keys]
        except (IndexError, TypeError):
            raise Undecided("that column position is out of bounds", "forbidden") from None
        return [i for pick in picks for i in (pick if isinstance(pick, range) else [pick])]
    labels = _labels(axis) if by_label and all(map(is_label, keys)) else None
    if labels is None:
        return everything
    if not set(keys) <= set(labels):
        return []
    return [position for position, label in enumerate(labels) if label in keys]


def column_named(axis: Any, key: object) -> int | None:
    """The position of the one column that has this label."""
    labels = _labels(axis) if is_label(key) else None
    return labels.index(key) if labels is not None and labels.count(key) == 1 else None
