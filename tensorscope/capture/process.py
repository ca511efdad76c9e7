"""The process's memory as the system and the allocator see it."""

from __future__ import annotations

import sys

import psutil

from tensorscope.errors import OutOfMemoryError
from tensorscope.model.units import format_bytes

try:
    from tensorscope._native.linux import malloc
except ImportError:
    malloc = None  # type: ignore[assignment]

# Less than a walk needs for each of the interpreter's blocks, on any heap of containers.
_LEAST_BYTES_PER_BLOCK = 16


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def allocator_free_bytes() -> int | None:
    return None if malloc is None else malloc.free_bytes()


def return_free_memory() -> None:
    if malloc is not None:
        malloc.trim()


def require_room_for_walk() -> None:
    """Where memory is overcommitted, running out kills the kernel instead of raising an error."""
    needed = sys.getallocatedblocks() * _LEAST_BYTES_PER_BLOCK
    available = psutil.virtual_memory().available
    if needed > available and needed > available + psutil.swap_memory().free:
        raise OutOfMemoryError(
            f"Walking this heap needs at least {format_bytes(needed)}, "
            f"and only {format_bytes(available)} of memory is available."
        )
