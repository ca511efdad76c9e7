"""What the tracker and the guard need to know about an allocator."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tensorscope._native.track.slots import Slot
from tensorscope.adapters.base.stored import imported, stored_attributes


class Owner(NamedTuple):
    """An array or tensor, by the memory that it spans."""

    address: int
    nbytes: int
    dtype: str
    shape: tuple[int, ...]


class HookedAllocator(Protocol):
    LIBRARY: str

    def is_loaded(self) -> bool:
        """Whether the library's code has run; a lazy import puts that off."""

    def slots(self) -> Mapping[str, Sequence[Slot]]:
        """Where to hook it, by the name of the operation. May raise UnsupportedError."""

    def allocate(self, nbytes: int) -> object:
        """An object that owns a new block of exactly that size."""


class Frame(NamedTuple):
    file: str
    line: int
    function: str


class Record(NamedTuple):
    """A live block as its library remembers it."""

    device: str
    address: int
    nbytes: int
    identity: Hashable  # tells it from an earlier block of the same address and size
    read_stack: Callable[[], Sequence[Frame]]  # innermost frame first


class RecordedAllocator(Protocol):
    LIBRARY: str

    def records(self, min_bytes: int) -> Iterator[Record]:
        """Nothing, unless the library is loaded and its devices are in use already."""


def loaded(module: str, name: str) -> Any:
    """A module's global, or None. Neither an import nor a lazy module's `__getattr__` is run."""
    return stored_attributes(imported(module)).get(name)
