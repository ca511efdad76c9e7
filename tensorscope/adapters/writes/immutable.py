"""JAX and Polars, which never change memory that something else can see."""

from __future__ import annotations

import sys
from typing import Any

from tensorscope.adapters.polars_storage import has_sole_storage
from tensorscope.adapters.stored import is_instance
from tensorscope.adapters.writes.protocol import NotAWrite, Plan, Target, Write
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import NO_INDEX, Undecided

_JAX_UPDATES = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "": "set"}
_POLARS_METHODS = (
    "scatter",
    "extend",
    "append",
    "insert_column",
    "replace_column",
    "drop_in_place",
)


def jax_target_for(value: Any) -> Target | None:
    return (
        _JaxTarget(value) if is_instance(value, sys.modules["jax._src.array"].ArrayImpl) else None
    )


def polars_target_for(value: Any) -> Target | None:
    polars = sys.modules["polars"]
    is_polars = is_instance(value, polars.Series) or is_instance(value, polars.DataFrame)
    return _PolarsTarget(value) if is_polars else None


class _JaxTarget(Target):
    def plan(self, write: Write) -> Plan:
        if write.how == "method":
            raise NotAWrite
        if self.value.is_deleted():
            raise Undecided("the array has been deleted or donated", "forbidden")
        if write.how == "operator" and write.index is NO_INDEX:
            size = format_bytes(self.value.nbytes)
            return Plan().add("copies", f"JAX arrays are immutable: the name gets a new {size} one")
        plan = Plan().add("forbidden", "JAX arrays are immutable")
        if write.index is not NO_INDEX and write.name in _JAX_UPDATES:
            update = _JAX_UPDATES[write.name]
            plan.fix = lambda array, index, value, _: (
                f"{array} = {array}.at[{index}].{update}({value})"
            )
        return plan


class _PolarsTarget(Target):
    def plan(self, write: Write) -> Plan:
        polars = sys.modules["polars"]
        in_place = write.name in _POLARS_METHODS or write.keywords.get("in_place") is True
        if write.how == "method" and not in_place:
            raise NotAWrite
        is_series = is_instance(self.value, polars.Series)
        size = format_bytes((self.value._s if is_series else self.value._df).estimated_size())
        if write.how == "operator" and write.index is NO_INDEX:
            return Plan().add(
                "copies", f"Polars has no in-place operators: the name gets a new {size}"
            )
        if not is_series and type(write.index) is str:
            return Plan().add("forbidden", "Polars assigns no columns by index: use with_columns")
        plan = Plan(changes_object=True, checked=write.how == "any")
        is_simple = is_series and self.value._s.n_chunks() == 1 and self.value.dtype.is_numeric()
        if is_simple and (write.how != "method" or write.name == "scatter"):
            is_sole = has_sole_storage(self.value._s)
            if is_sole is None:
                plan.add("unknown", "Polars copies a column that is shared, and hides if this is")
            elif not is_sole:
                plan.add("copies", f"Polars copies {size} first, as the memory is not its alone")
            return plan
        return plan.add("copies", f"Polars builds new columns and swaps them in (up to {size})")
