"""pandas: its tables, which blocks a write touches, and whether those are copied first."""

from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.writes import WriteRules
from tensorscope.adapters.pandas.heap import PandasAdapter
from tensorscope.adapters.pandas.writes import target_for

LIBRARY = Library(
    "pandas",
    "pandas.core.api",
    heap=PandasAdapter,
    understood=("pandas",),
    writes=WriteRules(target_for, is_mutator=lambda name, owner: name == "update"),
)
