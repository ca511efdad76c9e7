"""pyarrow: the C++ buffers behind its arrays and tables, and the pool that they come from."""

from tensorscope.adapters.base.library import Library
from tensorscope.adapters.pyarrow.heap import PyarrowAdapter
from tensorscope.adapters.pyarrow.pool import ALLOCATOR

LIBRARY = Library(
    "pyarrow",
    "pyarrow.lib",
    heap=PyarrowAdapter,
    allocator=ALLOCATOR,
    understood=("pyarrow",),
    opaque=("pyarrow._", "pyarrow.lib.RecordBatchReader", "pyarrow.lib.BufferOutputStream"),
)
