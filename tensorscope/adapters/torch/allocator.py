"""torch's CPU allocator.

libc10 calls its own `alloc_cpu` and `free_cpu` through import slots. Unlike its slots for
`posix_memalign` and `free`, these carry nothing but tensors, exist in builds that use mimalloc,
and are not overwritten by memray.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from tensorscope._native.heap.interpreter import tracked_instances
from tensorscope._native.track.slots import Slot
from tensorscope.adapters.base.allocator import Owner, loaded
from tensorscope.adapters.torch.access import owner_counts
from tensorscope.errors import UnsupportedError

try:
    from tensorscope._native.linux import import_slots as _elf
except ImportError:
    _elf = None  # type: ignore[assignment]

LIBRARY = "torch"

_SYMBOLS = {"alloc": "_ZN3c109alloc_cpuEm", "free": "_ZN3c108free_cpuEPv"}


def is_loaded() -> bool:
    return loaded("torch", "UntypedStorage") is not None


def slots() -> dict[str, Sequence[Slot]]:
    if _elf is None:
        raise UnsupportedError("that needs Linux")
    return {name: _elf.import_slots(symbol, "/libc10.so") for name, symbol in _SYMBOLS.items()}


def allocate(nbytes: int) -> object:
    # A bare storage, so that no mode or default device of the user's is involved.
    return loaded("torch", "UntypedStorage")(nbytes, device="cpu")


def owners(sizes: Container[int]) -> Iterator[Owner]:
    """The live tensors that have one of these sizes."""
    base = loaded("torch", "Tensor")
    for tensor in _plain_tensors(tracked_instances(base) if base else ()):
        if tensor.nbytes in sizes:
            dtype = str(tensor.dtype).removeprefix("torch.")
            yield Owner(tensor.data_ptr(), tensor.nbytes, dtype, tuple(tensor.shape))


def native_counts(value: object) -> dict[str, int]:
    """A tensor's owners in C++, which its reference count does not show, by what they own."""
    counts = next(map(owner_counts, _plain_tensors([value])), {})
    return {"C++ tensor" if name == "tensor" else name: count for name, count in counts.items()}


def prepare_forked_child() -> None:
    """Its pool's threads are gone after a fork, and it would wait for them for ever."""
    if is_loaded():
        loaded("torch", "set_num_threads")(1)


def _plain_tensors(objects: Iterable[Any]) -> Iterator[Any]:
    """Dense and on the CPU. A subclass could run any code, and need have no memory."""
    tensor, parameter = loaded("torch", "Tensor"), loaded("torch.nn.parameter", "Parameter")
    for value in objects:
        is_tensor = type(value) is tensor or type(value) is parameter
        if is_tensor and value.is_cpu and not value.is_nested:
            has_storage = loaded("torch._C", "_has_storage")
            if value.layout is loaded("torch", "strided") and has_storage(value):
                yield value
