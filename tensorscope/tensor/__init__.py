"""Tensors and buffers with explicit, inspectable reference counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tensorscope._native.tensor import history
from tensorscope._native.tensor.buffer import Buffer
from tensorscope._native.tensor.memory import buffer_totals
from tensorscope._native.tensor.refcount import RefCounted
from tensorscope._native.tensor.tensor import Tensor

__all__ = ["Buffer", "RefCounted", "Tensor", "buffer_totals", "get_include", "record_history"]


@contextmanager
def record_history() -> Iterator[None]:
    """Within the block, every thread's changes to any count go into that object's `history`."""
    history.start_recording()
    try:
        yield
    finally:
        history.stop_recording()


def get_include() -> str:
    """The folder to put on the C include path of an extension that cimports the primitives."""
    return str(Path(history.__file__).parent)
