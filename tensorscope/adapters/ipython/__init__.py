"""IPython: its shell, its cells, and where it keeps results and exceptions."""

from tensorscope.adapters.base.library import Library
from tensorscope.adapters.ipython.heap import IPythonAdapter, forget_exceptions, forget_outputs

LIBRARY = Library(
    "IPython",
    "IPython.core.interactiveshell",
    heap=IPythonAdapter,
    understood=("zmq",),
    releases={"out": forget_outputs, "traceback": forget_exceptions},
)
