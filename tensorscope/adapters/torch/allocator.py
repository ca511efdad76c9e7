"""torch's CPU allocator.

libc10 calls its own `alloc_cpu` and `free_cpu` through import slots. Unlike its slots for
`posix_memalign` and `free`, these carry nothing but tensors, exist in builds that use mimalloc,
and are not overwritten by memray.
"""

from collections.abc import Container, Sequence

from tensorscope._native.heap.interpreter import CollectorPause, tracked_instances
from tensorscope._native.heap.standstill import Standstill
from tensorscope._native.track.slots import Slot
from tensorscope.adapters.base.allocator import Allocator, Owner
from tensorscope.adapters.base.stored import loaded
from tensorscope.adapters.torch import accelerators, cuda
from tensorscope.adapters.torch.access import owner_counts, unobserved
from tensorscope.adapters.torch.views import layout_of
from tensorscope.errors import UnsupportedError

try:
    from tensorscope._native.linux import import_slots as _elf
except ImportError:
    _elf = None  # type: ignore[assignment]


_SYMBOLS = {"alloc": "_ZN3c109alloc_cpuEm", "free": "_ZN3c108free_cpuEPv"}


def slots() -> dict[str, Sequence[Slot]]:
    if _elf is None:
        raise UnsupportedError("that needs Linux")
    return {name: _elf.import_slots(symbol, "/libc10.so") for name, symbol in _SYMBOLS.items()}


def allocate(nbytes: int) -> object:
    # A bare storage, so that no mode or default device of the user's is involved.
    return loaded("torch", "UntypedStorage")(nbytes, device="cpu")


def owners(sizes: Container[int]) -> list[Owner]:
    found = []
    with CollectorPause(), Standstill(), unobserved() as torch:
        for tensor in tracked_instances(torch.Tensor):
            # A subclass could run any code, and need have no memory.
            is_plain = type(tensor) is torch.Tensor or type(tensor) is torch.nn.Parameter
            is_dense = is_plain and torch._C._has_storage(tensor) and not tensor.is_nested
            if is_dense and tensor.is_cpu and tensor.nbytes in sizes:
                address = layout_of(tensor, torch._C._data_address(tensor)).address
                dtype = str(tensor.dtype).removeprefix("torch.")
                found.append(Owner(address, tensor.nbytes, dtype, tuple(tensor.shape)))
    return found


def prepare_forked_child() -> None:
    """Its pool's threads are gone after a fork, and it would wait for them for ever."""
    loaded("torch", "set_num_threads")(1)


ALLOCATOR = Allocator(
    slots,
    allocate,
    hooked_files=("/libc10.so",),
    records=cuda.records,
    start_history=cuda.CudaHistory,
    owners=owners,
    owner_counts=owner_counts,
    prepare_forked_child=prepare_forked_child,
    return_free_memory=accelerators.empty_caches,
)
