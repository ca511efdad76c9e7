"""Polars: the Rust allocations behind its columns, and writes to them."""

from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.writes import WriteRules
from tensorscope.adapters.polars.heap import PolarsAdapter
from tensorscope.adapters.polars.writes import target_for

LIBRARY = Library(
    "Polars", "polars.dataframe.frame", heap=PolarsAdapter, writes=WriteRules(target_for)
)
