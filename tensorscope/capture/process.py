"""The process's memory as the system and the allocator see it."""

import sys

import psutil

from tensorscope.capture import cgroups
from tensorscope.errors import OutOfMemoryError
from tensorscope.model.units import format_bytes

# Less than a walk needs for each of the interpreter's blocks, on any heap of containers.
_LEAST_BYTES_PER_BLOCK = 16


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def require_room_for_walk() -> None:
    require_room(sys.getallocatedblocks() * _LEAST_BYTES_PER_BLOCK)


def room_bytes(needed: int) -> int:
    """What the process can still be given. Swap is asked about only if it is `needed`."""
    available = psutil.virtual_memory().available
    if needed > available:
        available += psutil.swap_memory().free
    room = cgroups.room_bytes()
    return int(available if room is None else min(available, room))


def require_room(needed: int) -> None:
    """Where memory is overcommitted, running out kills the kernel instead of raising an error."""
    available = room_bytes(needed)
    if needed > available:
        raise OutOfMemoryError(
            f"Walking this heap needs at least {format_bytes(needed)}, "
            f"and only {format_bytes(available)} of memory is available."
        )
