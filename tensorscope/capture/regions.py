"""The process's mappings, with what is resident in each and whose it is. Only Linux tells."""

import os
import re
import sys
from array import array
from collections import Counter
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from tensorscope._native.heap.memory import Memory
from tensorscope._native.heap.reduce import Reduction
from tensorscope.adapters.base.mappings import MEMORY_FILES
from tensorscope.model.books import FileShare

try:
    from tensorscope._native.linux.regions import parse_regions, sum_by_region
except ImportError:
    parse_regions = None  # type: ignore[assignment]

SYSTEM = "the system"
_THREADS_HEAP = 64 * 2**20  # the alignment of glibc's heaps, but for the main one
_LIBRARY = re.compile(r"\.so(\.[\d.]+)?( \(deleted\))?$")
_INTERPRETER = re.compile(r"/(lib)?python[\d.]*(\.so[\d.]*|/lib-dynload/.*)?$")
_MOST_FILE_SHARES = 20
_SMALLEST_SHARE = 1_000_000


class Use(Enum):
    HEAP = auto()  # one of glibc's
    RESERVED = auto()  # as allocators that libraries bring along map their memory
    PLAIN = auto()  # large blocks of malloc's, the pools of Python's objects, and stacks
    SHARED = auto()
    FILE = auto()


class Region(NamedTuple):
    start: int
    end: int
    use: Use
    path: str
    resident: int
    anonymous: int  # in a file's mapping: the pages that have been written to
    lazily_freed: int  # resident until the system needs the pages


def read_regions() -> list[Region]:
    """In order of address. Empty where the system does not tell."""
    if parse_regions is None:
        return []
    try:
        runs = parse_regions(Path("/proc/self/smaps").read_bytes())
    except OSError:
        return []
    memory = Memory()
    return [
        Region(start, end, _use_of(start, path, is_reserved, memory), os.fsdecode(path), *figures)
        for start, end, path, is_reserved, *figures in runs
    ]


def _use_of(start: int, path: bytes, is_reserved: bool, memory: Memory) -> Use:
    if path.startswith(b"/"):
        return Use.SHARED if path.startswith(MEMORY_FILES) else Use.FILE
    # A thread's heap begins with the address of its arena, which follows such a beginning.
    is_threads = start % _THREADS_HEAP == 0 and 32 <= memory.word(start, 0) % _THREADS_HEAP < 128
    if path == b"[heap]" or is_threads:
        return Use.HEAP
    return Use.RESERVED if is_reserved else Use.PLAIN


class Located(NamedTuple):
    """Buffers, by the index of the region that they lie in. Those without an address have -1."""

    sizes: Counter[int]
    resident: Counter[int]


def locate(regions: list[Region], reduction: Reduction, origins: bytes) -> Located:
    """`origins` says which of the reduction's are wanted."""
    starts = array("Q", (region.start for region in regions))
    columns = reduction.buffer_addresses, reduction.buffer_sizes, reduction.buffer_origins
    found = Located(Counter(), Counter())
    for index, (size, resident) in sum_by_region(starts, *columns, origins).items():
        # A page that has only been read looks resident, though all such pages are one.
        most = regions[index].resident if index >= 0 else resident
        found.sizes[index], found.resident[index] = size, min(resident, most)
    return found


def file_shares(regions: list[Region]) -> list[FileShare]:
    """A library's globals count with its code. What is written to a file of data is a buffer."""
    totals: Counter[str] = Counter()
    for region in regions:
        if region.use is Use.FILE and region.resident:
            name, is_code = _owner_of_file(region.path)
            totals[name] += region.resident - (0 if is_code else region.anonymous)
    largest = totals.most_common(_MOST_FILE_SHARES)
    shares = [FileShare(name, nbytes) for name, nbytes in largest if nbytes >= _SMALLEST_SHARE]
    rest = totals.total() - sum(share.nbytes for share in shares)
    return [*shares, FileShare("others", rest)] if rest else shares


@lru_cache(maxsize=4096)
def _owner_of_file(path: str) -> tuple[str, bool]:
    """The package of a library or else the name of the file, and whether it is code."""
    if _INTERPRETER.search(path):
        return "Python", True
    if not _LIBRARY.search(path):
        return os.path.basename(path), False
    return package_of(path) or SYSTEM, True


def package_of(library: str) -> str:
    """The package that a file was installed with, or nothing."""
    folders = (os.path.join(each, "") for each in sys.path if type(each) is str and each)
    folder = max(filter(library.startswith, folders), key=len, default=None)
    if folder is None or _INTERPRETER.search(library):
        return ""
    return stem_of(library.removeprefix(folder))


def stem_of(name: str) -> str:
    """One word for a package's modules and folders, such as `_duckdb` and `faiss_cpu.libs`."""
    return re.split(r"[-_./]", name.lstrip("_"))[0]
