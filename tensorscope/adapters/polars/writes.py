"""Polars, which writes in place only to memory that no other series shares."""

import sys
from typing import Any

from tensorscope._native.heap.arrow import stream_spans
from tensorscope.adapters.base.mappings import Mappings
from tensorscope.adapters.base.samples import rehearsal
from tensorscope.adapters.base.stored import is_instance
from tensorscope.adapters.base.strides import Layout
from tensorscope.adapters.base.writes import (
    OBJECT_ELEMENTS,
    NotAWrite,
    Plan,
    Target,
    Write,
    require_inherited,
    require_plain_attributes,
)
from tensorscope.adapters.polars.storage import columns_of, destination_of, require_readable
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import Undecided

_MUTATORS = ("scatter", "extend", "append", "insert_column", "replace_column", "drop_in_place")


def target_for(value: Any) -> Target | None:
    polars = sys.modules["polars"]
    for base in (polars.Series, polars.DataFrame):
        if is_instance(value, base):
            require_plain_attributes(value)
            require_inherited(value, base, "_s", "_df", "dtype", "__getitem__", "__setitem__")
            require_readable(Mappings())
            return _PolarsTarget(value)
    return None


class _PolarsTarget(Target):
    def plan(self, write: Write) -> Plan:
        mutates = write.name in _MUTATORS or write.keywords.get("in_place") is True
        if write.how == "method" and not mutates:
            raise NotAWrite
        polars = sys.modules["polars"]
        is_series = is_instance(self.value, polars.Series)
        require_inherited(
            self.value, polars.Series if is_series else polars.DataFrame, write.method
        )
        if is_series:
            size = format_bytes(self.value._s.estimated_size())
        else:
            size = format_bytes(sum(column.nbytes for column in columns_of(self.value._df)))
        if write.is_whole_operator:
            text = f"Polars has no in-place operators: the name gets a new one ({size})"
            return Plan().add("copies", text)
        if not is_series and type(write.index) is str:
            return Plan().add("forbidden", "Polars assigns no columns by index: use with_columns")
        if write.how == "operator":
            dtypes = [self.value._s.dtype()] if is_series else self.value._df.dtypes()
            if any(dtype == polars.Object for dtype in dtypes):
                raise Undecided(OBJECT_ELEMENTS)
        is_flat = is_series and self.value._s.n_chunks() == 1 and self.value.dtype.is_numeric()
        if is_flat and (write.how != "method" or write.name == "scatter"):
            return self._plan_scatter(write, size)
        text = f"Polars builds new columns and swaps them in (up to {size})"
        return Plan(changes_object=True).add("copies", text)

    def _plan_scatter(self, write: Write, size: str) -> Plan:
        plan, length = Plan(changes_object=True, copy=".clone()"), self.value._s.len()
        if type(write.index) is int and not -length <= write.index < length:
            plan.refuse_operand(f"index {write.index} is out of bounds for {length:,} elements")
        value = write.operands[-1] if write.operands else None
        plan.checked = write.how == "any" or (value is not None and value.is_exact)
        if value is not None and value.is_exact and write.how != "operator":
            with rehearsal("Polars", plan):
                sys.modules["polars"].Series([None], dtype=self.value.dtype)[0] = value.sample
        destination = destination_of(self.value._s)
        if destination is None:
            plan.add("unknown", "Polars copies a column that is shared, and hides if this is")
        elif destination == "copy":
            plan.add("copies", f"Polars copies {size} first, as the memory is not its alone")
        elif destination == "borrowed":
            address, nbytes, before = stream_spans(self.value._s.__arrow_c_stream__())[-1]
            width = (nbytes - before) // length
            layout = Layout(address + before, (length,), (width,), width)
            plan.cover(self.value._s, layout, write.index)
            plan.copy = f"[list(range({length}))]"  # a clone would borrow the same memory
        return plan
