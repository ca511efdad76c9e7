"""What can be asked of a tensor safely, whatever torch's version and other threads are doing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from tensorscope._native.heap.memory import Memory, new_capsule
from tensorscope._native.heap.standstill import is_standing, stopped_code
from tensorscope.adapters.base.pointers import follow
from tensorscope.adapters.base.stored import is_instance
from tensorscope.adapters.base.versions import is_older, title_of
from tensorscope.adapters.torch.counts import is_alive, owners_at
from tensorscope.adapters.torch.structs import gradient_offsets, storage_offsets
from tensorscope.adapters.torch.views import field_of
from tensorscope.errors import UnsupportedError
from tensorscope.model.writes import Undecided

_OLDEST = (2, 3)


def require_supported_version() -> None:
    if is_older("torch", _OLDEST):
        raise UnsupportedError(
            f"{title_of('torch')} is older than 2.3, so its tensors cannot be read."
        )


def runs_backward(code: CodeType) -> bool:
    return "run_backward" in code.co_names


def is_backward_running() -> bool:
    """In another thread. It frees saved tensors and replaces gradients without the GIL."""
    return any(map(runs_backward, stopped_code()))


def wrapper_of(address: int, getter: Callable[[], object] | None = None) -> Any:
    """The Python object of a C++ tensor that is alive, and that no other thread can free.

    torch refuses some, such as sparse ones. Those come from the getter, or are None without one.
    """
    try:
        return sys.modules["torch"]._C._wrap_tensor_impl(new_capsule(address))
    except RuntimeError:
        return None if getter is None else getter()


def gradient_of(tensor: Any) -> Any:
    offsets, memory = gradient_offsets(), Memory()
    if offsets is None:
        raise Undecided(f"{title_of('torch')} hides its gradients")
    if is_backward_running() or not is_standing():
        raise Undecided("another thread may be replacing the gradient")
    address = follow(memory, field_of(tensor, "_cdata"), (offsets.autograd, offsets.grad))
    return (
        wrapper_of(address, lambda: field_of(tensor, "grad")) if is_alive(memory, address) else None
    )


def owner_counts(tensor: object) -> dict[str, int]:
    """The owners in C++ of a tensor and of its storage. Empty if they cannot be read."""
    if not is_instance(tensor, sys.modules["torch"]._C.TensorBase):
        return {}
    with unobserved():
        offsets, memory, address = storage_offsets(), Memory(), field_of(tensor, "_cdata")
    if offsets is None:
        return {}
    counts = {"tensor": owners_at(memory, address)}
    if storage := memory.word(address, offsets.tensor_storage):
        counts["storage"] = owners_at(memory, storage)
    return counts


@contextmanager
def unobserved() -> Iterator[Any]:
    """Gives torch, with every mode and subclass override switched off.

    Otherwise even the base class's descriptors would call those.
    """
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield torch
