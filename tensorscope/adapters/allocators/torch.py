"""torch's CPU allocator.

libc10 calls its own `alloc_cpu` and `free_cpu` through import slots. Unlike its slots for
`posix_memalign` and `free`, these carry nothing but tensors, exist in builds that use mimalloc,
and are not overwritten by memray.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorscope._native.track.slots import Slot
from tensorscope.adapters.allocators.protocol import loaded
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
