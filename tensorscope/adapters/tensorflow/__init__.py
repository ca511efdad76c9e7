"""TensorFlow: eager tensors, variables, gradient tapes and traced functions."""

from tensorscope.adapters.base.library import Library
from tensorscope.adapters.tensorflow import allocator, writes
from tensorscope.adapters.tensorflow.heap import TensorFlowAdapter

LIBRARY = Library(
    "TensorFlow",
    "tensorflow._api.v2.xla",
    heap=TensorFlowAdapter,
    allocator=allocator.ALLOCATOR,
    writes=writes.RULES,
)
