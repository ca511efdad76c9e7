"""The process's memory as the system and the allocator see it."""

import sys

import psutil

from tensorscope.capture import cgroups
from tensorscope.errors import OutOfMemoryError
from tensorscope.model.units import format_bytes

try:
    from tensorscope._native.linux import malloc
except ImportError:
    malloc = None  # type: ignore[assignment]

# Less than a walk needs for each of the interpreter's blocks, on any heap of containers.
_LEAST_BYTES_PER_BLOCK = 16
# What such a block takes itself, in arenas that do not come from malloc.
_USUAL_BYTES_PER_BLOCK = 80


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def allocator_free_bytes() -> int | None:
    """An estimate of what is free but still resident, which the allocator itself does not know."""
    if malloc is None or (figures := malloc.used_and_free_bytes()) is None:
        return None
    (used, free), memory = figures, psutil.Process().memory_info()
    small_objects = sys.getallocatedblocks() * _USUAL_BYTES_PER_BLOCK
    return max(min(free, int(memory.rss - memory.shared) - used - small_objects), 0)


def return_free_memory() -> None:
    if malloc is not None:
        malloc.trim()


def require_room_for_walk() -> None:
    require_room(sys.getallocatedblocks() * _LEAST_BYTES_PER_BLOCK)


def require_room(needed: int) -> None:
    """Where memory is overcommitted, running out kills the kernel instead of raising an error."""
    available = psutil.virtual_memory().available
    if needed > available:
        available += psutil.swap_memory().free
    if (room := cgroups.room_bytes()) is not None:
        available = min(available, room)
    if needed > available:
        raise OutOfMemoryError(
            f"Walking this heap needs at least {format_bytes(needed)}, "
            f"and only {format_bytes(available)} of memory is available."
        )
