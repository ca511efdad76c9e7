"""NumPy: the objects around its arrays, its allocator, and its rules for writes."""

from tensorscope.adapters.base.library import Library
from tensorscope.adapters.numpy import allocator, functions
from tensorscope.adapters.numpy.heap import NumpyAdapter

LIBRARY = Library(
    "NumPy",
    "numpy.dtypes",
    heap=NumpyAdapter,
    allocator=allocator.ALLOCATOR,
    writes=functions.RULES,
    understood=("numpy",),
)
