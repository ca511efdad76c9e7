"""From an index into a table to positions. pandas' own look-up would leave a hash table behind."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensorscope.adapters.base.masks import is_listed_mask
from tensorscope.adapters.base.strides import MOST_LISTED
from tensorscope.adapters.base.writes import Write
from tensorscope.adapters.numpy.writes import is_ndarray
from tensorscope.model.writes import DATA, MASK, NO_INDEX, Undecided

ALL = slice(None)
_MOST_LABELS, _MOST_LOOKED_UP = 10_000, 16
# Integers are compared a chunk at a time, which takes some milliseconds for this many.
_MOST_SCANNED, _CHUNK = 10_000_000, 32_768
# From a year down to a second, within the range of nanosecond times.
_ISO_TIME = re.compile(r"(1[7-9]|2[01])\d\d(-\d\d(-\d\d([ T]\d\d:\d\d(:\d\d)?)?)?)?", re.ASCII)


class Selection(NamedTuple):
    rows: object  # an index by position, DATA or MASK; None for a new label
    columns: Sequence[int]  # empty for a new label
    may_enlarge: bool = False  # a label could not be looked up
    knows_columns: bool = True  # otherwise `columns` has them all, to be sure


def is_pandas_2() -> bool:
    return int(sys.modules["pandas"].__version__.partition(".")[0]) < 3


def picks_rows(key: object) -> bool:
    """Whether `frame[key]` selects rows, and not columns."""
    if key is DATA:
        raise Undecided("only running shows if the key is a mask or names columns: use `.loc[]`")
    return key is MASK or is_listed_mask(key) or type(key) is slice


def select(axes: Sequence[Any], accessor: str, key: object, is_array: bool = False) -> Selection:
    """`axes` are a manager's: a frame's columns, and then the rows.

    `is_array` says that the rows' key is an array of labels, which never adds a row.
    """
    is_frame, index = len(axes) == 2, axes[-1]
    columns: Sequence[int] = range(len(axes[0]) if is_frame else 1)
    if key is NO_INDEX:
        return Selection(ALL, columns)
    by_label = accessor in ("loc", "at") or (not accessor and not _is_positional(key, index))
    may_add_column, knows_columns = False, True
    if is_frame and type(key) is tuple and len(key) == 2:
        chosen = columns_of(axes[0], key[1], by_label)
        # On a MultiIndex, the pair may be two levels of a row's label.
        is_ambiguous = by_label and index.nlevels > 1 and is_label(key[0]) and is_label(key[1])
        knows_columns = key[1] == ALL if chosen is None else not is_ambiguous
        may_add_column = by_label and chosen is None and not _picks_existing(key[1])
        key, columns = key[0], columns if is_ambiguous or chosen is None else chosen
    if not by_label or key is MASK or is_listed_mask(key) or (type(key) is slice and key == ALL):
        return Selection(key, columns, may_add_column, knows_columns)
    if type(key) is not list:
        rows = _rows_labelled(index, key)
    elif accessor or not is_pandas_2() or index.dtype.kind in "iu":
        rows = _rows_listed(index, key)
    else:
        rows = DATA  # pandas 2 may take these for positions
    may_add_row = rows is DATA and not (is_array or _picks_existing(key))
    return Selection(rows, columns, may_add_row or may_add_column, knows_columns)


def _picks_existing(key: object) -> bool:
    return key is MASK or type(key) is slice or is_listed_mask(key)


def _is_positional(key: object, index: Any) -> bool:
    """Whether plain `[]` counts rows. On pandas 2 that depends on the kind of index."""
    kind = getattr(index.dtype, "kind", "O")
    if type(key) is slice:
        is_counted = all(type(bound) in (int, type(None)) for bound in (key.start, key.stop))
        return is_counted and not (is_pandas_2() and kind == "f")
    if type(key) is not int or not is_pandas_2() or index.nlevels > 1:
        return False
    labels = labels_of(index)
    return kind in "mM" or (labels is not None and all(type(each) is str for each in labels))


def is_label(key: object) -> bool:
    return type(key) in (int, str)


def labels_of(axis: Any) -> list[Any] | None:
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
    if type(index) is sys.modules["pandas"].DatetimeIndex:
        return _rows_dated(index, label)
    labels = labels_of(index)
    if labels is not None:
        return [position for position, each in enumerate(labels) if each == label] or None
    values = index._data if type(index) is sys.modules["pandas"].Index else None
    if not is_ndarray(values) or index.dtype.kind not in "iu" or len(index) > _MOST_SCANNED:
        return DATA
    return (_scan(values, lambda chunk: chunk == label) or None) if type(label) is int else None


def _rows_dated(index: Any, label: Any) -> object:
    """A date names every row within it, as a month or a minute does."""
    is_time = type(label) is str and _ISO_TIME.fullmatch(label)
    if not is_time or index.tz is not None or len(index) > _MOST_SCANNED:
        return DATA
    try:
        start = sys.modules["numpy"].datetime64(label)
    except ValueError:
        return DATA
    times = index._data._ndarray
    low, high = (each.astype(times.dtype).astype("i8") for each in (start, start + 1))
    return _scan(times.view("i8"), lambda chunk: (low <= chunk) & (chunk < high)) or DATA


def _scan(integers: Any, matches: Callable[[Any], Any]) -> list[int]:
    """It stops at so many positions that they count as the whole column."""
    positions: list[int] = []
    for start in range(0, len(integers), _CHUNK):
        (found,) = matches(integers[start : start + _CHUNK]).nonzero()
        positions += (found[: MOST_LISTED + 1] + start).tolist()
        if len(positions) > MOST_LISTED:
            break
    return positions


def _rows_listed(index: Any, labels: list[object]) -> object:
    if len(labels) > _MOST_LOOKED_UP and type(index) is not sys.modules["pandas"].RangeIndex:
        return DATA
    positions: list[object] = []
    for label in labels:
        # In a list, a date is one instant.
        rows = DATA if index.dtype.kind == "M" else _rows_labelled(index, label)
        if rows is None:
            raise Undecided(f"no row has the label {label!r}, and a list adds none", "forbidden")
        positions += rows if type(rows) is list else [rows]
    return DATA if DATA in positions else positions


def columns_of(axis: Any, key: object, by_label: bool) -> Sequence[int] | None:
    """None where that cannot be told."""
    everything = range(len(axis))
    keys: list[Any] = key if type(key) is list else [key]
    if not by_label and all(type(each) in (int, slice) for each in keys):
        try:
            picks = [everything[each] for each in keys]
        except (IndexError, TypeError):
            raise Undecided("that column position is out of bounds", "forbidden") from None
        return [i for pick in picks for i in (pick if isinstance(pick, range) else [pick])]
    labels = labels_of(axis) if by_label and all(map(is_label, keys)) else None
    if labels is None:
        return None
    if not set(keys) <= set(labels):
        return []
    return [position for position, label in enumerate(labels) if label in keys]


def columns_named_by(write: Write, axis: Any) -> list[int] | None:
    """The columns to which a dict confines a frame's `fillna` or `replace`, if one does."""
    if write.how != "method" or write.name not in ("fillna", "replace"):
        return None
    names = ("value",) if write.name == "fillna" else ("to_replace", "value")
    given = {**dict(zip(names, write.arguments, strict=False)), **write.keywords}
    table, labels = given.get(names[0]), labels_of(axis)
    if type(table) is not dict or labels is None or not all(map(is_label, table)):
        return None
    # Alone, a flat dict given to `replace` has values for keys.
    is_by_column = given.get("value") is not None or all(type(v) is dict for v in table.values())
    if not is_by_column or given.get("axis") not in (None, 0, "index") or "" in given:
        return None
    return [position for position, label in enumerate(labels) if label in table]


def column_named(axis: Any, key: object) -> int | None:
    """The position of the one column that has this label."""
    labels = labels_of(axis) if is_label(key) else None
    return labels.index(key) if labels is not None and labels.count(key) == 1 else None
