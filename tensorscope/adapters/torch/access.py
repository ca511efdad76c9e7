"""What can be asked of a tensor safely, whatever torch's version and other threads are doing."""

from __future__ import annotations

import os.path
import sys
from typing import Any

from tensorscope._native.heap.memory import Memory, new_capsule
from tensorscope._native.heap.standstill import files_of_stopped_threads, is_standing
from tensorscope.adapters.pointers import follow
from tensorscope.adapters.torch.counts import is_alive, owners_at
from tensorscope.adapters.torch.layout import gradient_layout, storage_layout
from tensorscope.adapters.torch.views import field_of
from tensorscope.adapters.versions import is_older, title_of
from tensorscope.errors import UnsupportedError
from tensorscope.model.writes import Undecided

_OLDEST = (2, 3)


def require_supported_version() -> None:
    if is_older("torch", _OLDEST):
        raise UnsupportedError(
            f"{title_of('torch')} is older than 2.3, so its tensors cannot be read."
        )


def is_backward_running() -> bool:
    """In another thread. It frees saved tensors and replaces gradients without the GIL."""
    folder = os.path.dirname(sys.modules["torch.autograd"].__file__ or "")
    entries = {os.path.join(folder, name) for name in ("__init__.py", "graph.py")}
    return not entries.isdisjoint(files_of_stopped_threads())


def wrapper_of(address: int) -> Any:
    """The Python object of a C++ tensor that is alive, and that no other thread can free."""
    return sys.modules["torch"]._C._wrap_tensor_impl(new_capsule(address))


def gradient_of(tensor: Any) -> Any:
    layout, memory = gradient_layout(), Memory()
    if layout is None:
        raise Undecided(f"{title_of('torch')} hides its gradients")
    if is_backward_running() or not is_standing():
        raise Undecided("another thread may be replacing the gradient")
    address = follow(memory, field_of(tensor, "_cdata"), (layout.autograd, layout.grad))
    return wrapper_of(address) if is_alive(memory, address) else None


def owner_counts(tensor: Any) -> dict[str, int]:
    """The owners in C++ of a tensor and of its storage. Empty if they cannot be read."""
    layout, memory, address = storage_layout(), Memory(), field_of(tensor, "_cdata")
    if layout is None:
        return {}
    counts = {"tensor": owners_at(memory, address)}
    if storage := memory.word(address, layout.tensor_storage):
        counts["storage"] = owners_at(memory, storage)
    return counts
