"""Whether a mask, a list or a label fits the table that it is used on."""

import math
import sys
from typing import Any

from tensorscope.adapters.base.masks import is_listed_mask
from tensorscope.adapters.base.writes import Plan, Write
from tensorscope.adapters.pandas.selection import Selection, is_label, labels_of
from tensorscope.model.writes import MASK


def check_row_mask(index: Any, write: Write, plan: Plan) -> None:
    key = write.index[0] if type(write.index) is tuple and write.index else write.index
    mask = write.index_extents.get(0)
    if mask is None or len(mask.shape) != 1 or not (key is MASK or is_listed_mask(key)):
        return
    text = f"the mask has {mask.shape[0]:,} rows, and the table has {len(index):,}"
    if mask.labels is None:
        if mask.shape[0] != len(index):
            plan.refuse_operand(text)
    # A series is aligned by label, and must have each of the table's.
    elif mask.shape[0] < len(index) and _is_range(index):
        plan.refuse_operand(text)
    elif not _are_same(index, mask.labels):
        plan.add_incurable("unknown", "the mask has another index, and may lack some row's label")


def _is_range(index: Any) -> bool:
    return type(index) is sys.modules["pandas"].RangeIndex


def _are_same(index: Any, other: Any) -> bool:
    if _is_range(index) and _is_range(other):
        return bool(index._range == other._range)
    labels = None if index.is_(other) else labels_of(index)
    return bool(index.is_(other) or (labels is not None and labels == labels_of(other)))


def listed_count(write: Write) -> int | None:
    """The length of a flat value that pandas takes by position, and does not align."""
    extent = write.value_extent
    is_listed = extent is not None and extent.labels is None and len(extent.shape) == 1
    return extent.shape[0] if extent and is_listed else None


def check_count(index: Any, selection: Selection, write: Write, plan: Plan) -> None:
    count, chosen, columns = listed_count(write), selection.rows, len(selection.columns)
    if count is None or not selection.knows_columns:
        return
    if type(chosen) is slice:
        rows = len(range(len(index))[chosen])
    elif type(chosen) is list:
        rows = sum(chosen) if is_listed_mask(chosen) else len(chosen)
    elif type(chosen) is int:
        rows = 1
    else:
        return
    if count == (rows if columns == 1 else columns):
        return
    text = f"{count:,} values do not fit a selection of {rows:,} by {columns:,}"
    if type(chosen) is slice and rows > 1 and count not in (1, rows, columns):
        plan.refuse_operand(text)
    else:
        plan.add_incurable("unknown", f"{text}, and pandas may raise")


def check_category(dtype: Any, write: Write, plan: Plan) -> None:
    """A categorical column takes only its own categories, and missing values."""
    if write.how != "assign" and not write.operands and "value" not in write.keywords:
        return
    if write.how == "assign" and write.value and write.value.is_exact:
        value, labels = write.value.sample, labels_of(dtype.categories)
        if value is None or (type(value) is float and math.isnan(value)):
            return
        if labels is not None and is_label(value):
            if value not in labels:
                plan.refuse_operand(f"{value!r} is not one of the column's categories")
            return
    plan.add_incurable(
        "unknown", "pandas raises unless the value is one of the column's categories"
    )
