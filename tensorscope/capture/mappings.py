"""Which addresses are backed by a file, where the system tells (Linux, in /proc)."""

from __future__ import annotations

from bisect import bisect_right
from typing import NamedTuple

# These look like files, but their pages are memory.
_MEMORY_FILES = (b"/dev/", b"/memfd:", b"/SYSV", b"/anon_hugepage", b"/run/shm/")


class _Mapping(NamedTuple):
    start: int
    end: int
    first_start: int  # of the first mapping of the same shared memory
    is_file: bool
    is_shared: bool  # with a file, or with any process that knows its name


class Mappings:
    def __init__(self) -> None:
        self._mappings: list[_Mapping] = []
        try:
            with open("/proc/self/maps", "rb") as file:
                # Libraries' own segments are most of the list, and hold no buffers.
                lines = [line for line in file if b" /" in line and b".so" not in line[-20:]]
        except OSError:
            lines = []
        shared: dict[tuple[bytes, ...], int] = {}
        for line in lines:
            addresses, permissions, offset, device, inode, path = line.split(maxsplit=5)
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            identity = (device, inode, offset) if permissions.endswith(b"s") else (addresses,)
            is_file = not path.startswith(_MEMORY_FILES)
            is_shared = permissions.endswith(b"s") and not path.startswith(b"/dev/zero")
            first_start = shared.setdefault(identity, start)
            self._mappings.append(_Mapping(start, end, first_start, is_file, is_shared))
        self._starts = [mapping.start for mapping in self._mappings]

    def _find(self, address: int) -> _Mapping | None:
        index = bisect_right(self._starts, address) - 1
        return self._mappings[index] if index >= 0 and address < self._mappings[index].end else None

    def is_file(self, address: int) -> bool:
        mapping = self._find(address)
        return mapping is not None and mapping.is_file

    def is_shared(self, address: int) -> bool:
        mapping = self._find(address)
        return mapping is not None and mapping.is_shared

    def canonical(self, address: int) -> int:
        """One address for all the mappings of a byte of shared memory."""
        mapping = self._find(address)
        return address if mapping is None else address - mapping.start + mapping.first_start
