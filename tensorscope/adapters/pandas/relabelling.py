"""The methods that, with `inplace=True`, change a table's labels and leave its data where it is."""

from collections.abc import Sequence
from typing import Any

from tensorscope.adapters.base.writes import Plan, Write
from tensorscope.adapters.pandas.blocks import copies_on_write
from tensorscope.adapters.pandas.selection import columns_of, is_label
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import Undecided


def plan_relabelling(write: Write, axes: Sequence[Any]) -> Plan | None:
    """None if the call builds a new table."""
    given, first = write.keywords, next(iter(write.arguments), None)
    plan = Plan(changes_object=True, summary="it changes the table's labels, and copies no data")
    index_size = format_bytes(8 * len(axes[-1]) * axes[-1].nlevels)
    match write.name:
        case "rename" | "rename_axis":
            return plan
        case "reset_index" if given.get("drop") is True:
            return plan
        case "reset_index" if len(axes) == 2:
            return plan.add("copies", f"only the index is copied, to a column (about {index_size})")
        case "drop" if len(axes) == 2 and copies_on_write() and "index" not in given:
            by_axis = given.get("axis") in (1, "columns")
            columns = given.get("labels", first) if by_axis else given.get("columns")
            if columns is None:
                return None
            if given.get("errors", "raise") == "raise":
                _require_columns(axes[0], columns)
            plan.summary = "it drops the columns, and copies none of the others"
            return plan
        case "set_index" if len(axes) == 2:
            keys = given.get("keys", first)
            _require_columns(axes[0], keys)
            is_one = is_label(keys) or (type(keys) is list and len(keys) == 1 and is_label(keys[0]))
            if is_one and not given.get("append"):
                return plan
            return plan.add("copies", f"only the new index is built (at least {index_size})")
    return None


def _require_columns(axis: Any, key: object) -> None:
    if key != [] and columns_of(axis, key, by_label=True) == []:
        raise Undecided(f"the table has no column for {key!r}", "forbidden")
