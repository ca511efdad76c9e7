"""The native guard's records, and what only live objects can add to them."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace

from tensorscope.adapters.base.allocator import Owner
from tensorscope.adapters.base.boundary import Boundary
from tensorscope.adapters.registry import loaded_libraries


@dataclass(frozen=True, slots=True)
class Access:
    """Accesses outside a buffer, or to a freed one. Sites are the native guard's numbers."""

    address: int | None  # None once the buffer is gone
    nbytes: int
    library: str
    dtype: str  # empty if unknown
    shape: tuple[int, ...]
    allocated_at: int
    freed_at: int
    is_freed: bool
    is_write: bool
    site: int
    stack: tuple[int, ...]  # empty for a write that was only found afterwards
    # Offsets from the start of the buffer.
    lowest: int
    highest: int
    second_highest: int
    is_exact: bool  # otherwise `highest` is only where the furthest access began

    @property
    def kind(self) -> str:
        if self.is_freed:
            return "use-after-free"
        return "out-of-bounds-write" if self.is_write else "out-of-bounds-read"

    def joined_with(self, other: Access) -> Access:
        """Unrolled and vectorised loops spread one overrun over several instructions."""
        tops = sorted({self.highest, self.second_highest, other.highest, other.second_highest})
        return replace(
            max(self, other, key=lambda access: access.highest),
            is_write=self.is_write or other.is_write,
            lowest=min(self.lowest, other.lowest),
            second_highest=tops[-2:][0],
        )


@dataclass(frozen=True, slots=True)
class BareRelease:
    """References that were dropped without the GIL."""

    type_name: str
    is_export: bool
    nbytes: int
    site: int
    stack: tuple[int, ...]
    thread_id: int
    thread_name: str
    is_native_thread: bool
    times: int

    def with_python_thread(self) -> BareRelease:
        """Before 3.14, the system does not know Python's name for a thread."""
        # The private set also has threads that have ended, for as long as their objects live.
        threads = list(getattr(threading, "_dangling", None) or threading.enumerate())
        names = {thread.native_id: thread.name for thread in threads}
        return replace(self, thread_name=names.get(self.thread_id, self.thread_name))


def with_known_owners(accesses: list[Access], boundary: Boundary) -> list[Access]:
    """Only NumPy's buffers come with a dtype and shape. Look for the others' live tensors."""
    wanted = {(each.address, each.nbytes) for each in accesses if each.address and not each.dtype}
    if not wanted:
        return accesses
    found: list[Owner] = []
    for library in loaded_libraries():
        with boundary.around(library):
            found += library.allocator.owners({nbytes for _, nbytes in wanted})
    owners = {(owner.address, owner.nbytes): owner for owner in found}
    return [
        replace(access, dtype=owner.dtype, shape=owner.shape)
        if (owner := owners.get((access.address or 0, access.nbytes)))
        else access
        for access in accesses
    ]
