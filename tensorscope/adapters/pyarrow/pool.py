"""Arrow's default pool, a C++ object whose virtual methods all its allocations go through."""

import ctypes
import sys
from collections.abc import Sequence

from tensorscope._native.heap.memory import Memory
from tensorscope._native.track.slots import Slot
from tensorscope.adapters.base.allocator import Allocator, PoolUse
from tensorscope.errors import UnsupportedError

try:
    from tensorscope._native.linux.import_slots import method_slot
except ImportError:
    method_slot = None  # type: ignore[assignment]

# One kind of pool exports its methods by name. That gives their signatures, and their places in
# the table of every pool.
_TABLE = "_ZTVN5arrow15ProxyMemoryPoolE"
_METHODS = {
    "allocate": "_ZN5arrow15ProxyMemoryPool8AllocateEllPPh",
    "reallocate": "_ZN5arrow15ProxyMemoryPool10ReallocateElllPPh",
    "free": "_ZN5arrow15ProxyMemoryPool4FreeEPhll",
}
_DEFAULT_POOL = "_ZN5arrow19default_memory_poolEv"


def slots() -> dict[str, Sequence[Slot]]:
    if method_slot is None:
        raise UnsupportedError("that needs Linux")
    library = ctypes.PyDLL(sys.modules["pyarrow.lib"].__file__)

    def address_of(symbol: str) -> int:
        return ctypes.cast(library[symbol], ctypes.c_void_p).value or 0

    default_pool = ctypes.PYFUNCTYPE(ctypes.c_void_p)(address_of(_DEFAULT_POOL))()
    table = Memory().words(address_of(_TABLE), 16)[2:]
    places = {name: table.index(address_of(symbol)) for name, symbol in _METHODS.items()}
    return {name: [method_slot(default_pool, place)] for name, place in places.items()}


def allocate(nbytes: int) -> object:
    return sys.modules["pyarrow.lib"].allocate_buffer(nbytes)


def pool() -> PoolUse | None:
    default = sys.modules["pyarrow.lib"].default_memory_pool()
    if not default.max_memory() or default.backend_name == "system":
        return None
    live_bytes = default.bytes_allocated()
    return PoolUse("Arrow", live_bytes, sys.modules["pyarrow.lib"].allocate_buffer(1).address)


def release_unused() -> None:
    sys.modules["pyarrow.lib"].default_memory_pool().release_unused()


ALLOCATOR = Allocator(
    slots,
    allocate,
    hooked_files=("/libarrow.so",),
    gives_only_buffers=False,
    pool=pool,
    return_free_memory=release_unused,
)
