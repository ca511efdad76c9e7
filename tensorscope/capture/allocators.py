"""What malloc and Python's allocator of small objects say of themselves, where they do."""

import mmap
import re
from typing import NamedTuple

try:
    from tensorscope._native.linux import malloc
except ImportError:
    malloc = None  # type: ignore[assignment]

_BIN = re.compile(r'to="(\d+)" total="(\d+)" count="(\d+)"')
_TOTAL = re.compile(r'type="(\w+)"(?: count="\d+")? size="(\d+)"')


class Malloc(NamedTuple):
    """These are sizes, of which some may never have been touched, or have been given back."""

    used: int
    free: int
    is_glibc: bool = False
    # The rest are only for glibc.
    mapped: int = 0  # of what is used, the blocks that have a mapping of their own
    in_whole_pages: int = 0  # of what is free, all that `malloc_trim` can give back


class SmallObjects(NamedTuple):
    used: int = 0
    free: int = 0


def malloc_figures() -> Malloc | None:
    if malloc is None:
        return None
    if preloaded := malloc.preloaded_figures():
        return Malloc(*preloaded)
    if not (report := malloc.glibc_report()):
        return None
    totals = _totals(report.rpartition("</heap>")[2])
    free = totals["fast"] + totals["rest"]
    bins = [tuple(map(int, each)) for each in _BIN.findall(report)]
    pages = (size - count * mmap.PAGESIZE for most, size, count in bins if most > mmap.PAGESIZE)
    # Of the heaps' unused ends, only the main one's is trimmed.
    main = report.partition("</heap>")[0]
    in_bins = sum(int(size) for _, size, _ in _BIN.findall(main))
    end = _totals(main)["fast"] + _totals(main)["rest"] - in_bins
    trimmed = sum(max(nbytes, 0) for nbytes in (*pages, end))
    return Malloc(totals["current"] - free + totals["mmap"], free, True, totals["mmap"], trimmed)


def _totals(report: str) -> dict[str, int]:
    return {name: int(size) for name, size in _TOTAL.findall(report)}


def small_object_figures() -> SmallObjects:
    report = "" if malloc is None else malloc.python_report()

    def figure(words: str) -> int:
        found = re.search(rf"{words}.*= +([\d,]+)", report)
        return int(found[1].replace(",", "")) if found else 0

    used = sum(map(figure, ("in allocated blocks", "to pool headers", "to quantization")))
    return SmallObjects(used, figure("in available blocks") + figure("unused pools"))


def return_free_memory() -> None:
    if malloc is not None:
        malloc.trim()
