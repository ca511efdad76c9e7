"""Which addresses are backed by a file, where the system tells (Linux, in /proc)."""

import mmap
import os
from bisect import bisect_right
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from tensorscope._native.heap.memory import Memory
from tensorscope.errors import UnsupportedError

_MAPS = "/proc/self/maps"
# These look like files, but their pages are memory.
_MEMORY_FILES = (b"/dev/", b"/memfd:", b"/SYSV", b"/anon_hugepage", b"/run/shm/")
# Marks the files of LMDB, which maps more than there is on purpose.
_LMDB = 0xBEEFC0DE

# For each page, /proc/self/pagemap has a word whose top byte says where the page is.
_PRESENT, _SWAPPED, _OF_A_FILE = 0x80, 0x40, 0x20
_IS_COPY = bytes(bool(top & (_PRESENT | _SWAPPED)) and not top & _OF_A_FILE for top in range(256))
_PAGES_AT_ONCE = 1 << 17


class _Mapping(NamedTuple):
    start: int
    end: int
    first_start: int  # of the first mapping of the same shared memory
    is_file: bool
    is_shared: bool  # with a file, or with any process that knows its name
    copies_on_write: bool
    is_readable: bool
    path: bytes


class Mappings:
    def __init__(self) -> None:
        self._mappings: list[_Mapping] = []
        self.are_known = True
        try:
            with open(_MAPS, "rb") as file:
                # Libraries' own segments are most of the list, and hold no buffers.
                lines = [line for line in file if b" /" in line and b".so" not in line[-20:]]
        except OSError:
            lines, self.are_known = [], False
        shared: dict[tuple[bytes, ...], int] = {}
        for line in lines:
            addresses, permissions, offset, device, inode, path = line.split(maxsplit=5)
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            identity = (device, inode, offset) if permissions.endswith(b"s") else (addresses,)
            is_file = not path.startswith(_MEMORY_FILES)
            is_shared = permissions.endswith(b"s") and not path.startswith(b"/dev/zero")
            first_start = shared.setdefault(identity, start)
            reads = is_file and permissions.startswith(b"r")
            copies = permissions.startswith(b"rw") and permissions.endswith(b"p")
            self._mappings.append(
                _Mapping(start, end, first_start, is_file, is_shared, copies, reads, path.rstrip())
            )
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

    def require_whole_files(self, subject: str) -> None:
        """Call it before anything that reads a buffer's contents, such as its offsets."""
        if self._shrunken_file is not None:
            raise UnsupportedError(
                f"{subject} could not be read safely, because {self._shrunken_file} has become "
                "shorter since it was mapped. Delete what was loaded from it."
            )

    @cached_property
    def _shrunken_file(self) -> str | None:
        """Reading a page that such a file has lost kills the process."""
        memory = Memory()
        for mapping in self._mappings:
            is_lost = mapping.is_readable and not memory.can_read(mapping.end - mmap.PAGESIZE)
            if is_lost and memory.word(mapping.start, 2) & 0xFFFFFFFF != _LMDB:
                return os.path.basename(os.fsdecode(mapping.path))
        return None

    def copied_bytes(self, start: int, end: int) -> int:
        """How much of a private mapping has been written to, and so has become ordinary memory."""
        mapping = self._find(start)
        if mapping is None or not mapping.copies_on_write:
            return 0
        pages, copies = range(start // mmap.PAGESIZE, -(-end // mmap.PAGESIZE)), 0
        with suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as file:
            for first in pages[::_PAGES_AT_ONCE]:
                file.seek(8 * first)
                words = file.read(8 * min(_PAGES_AT_ONCE, pages.stop - first))
                copies += words[7::8].translate(_IS_COPY).count(1)
        return min(copies * mmap.PAGESIZE, end - start)

    def canonical(self, address: int) -> int:
        """One address for all the mappings of a byte of shared memory."""
        mapping = self._find(address)
        return address if mapping is None else address - mapping.start + mapping.first_start
