"""Give libraries' own blocks to the objects that keep them, by a scan of a copy of the process."""

import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tensorscope._native.heap.walk import Walk
from tensorscope.adapters.base.allocator import Arena
from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.base.stored import type_name
from tensorscope.capture import allocators, gauges, process
from tensorscope.capture.books import Scanned
from tensorscope.capture.opaque import is_opaque, module_of
from tensorscope.capture.regions import SYSTEM, Region, package_of, stem_of
from tensorscope.errors import UnsupportedError
from tensorscope.model.findings import Holder
from tensorscope.model.graph import HIDDEN, INFERRED, Kind, Role
from tensorscope.model.steps import BLOCKS_STEP
from tensorscope.model.units import plural

try:
    from tensorscope._native.linux.import_slots import address_of, loaded_libraries
    from tensorscope._native.linux.scan.copy import FrozenCopy
except ImportError:
    FrozenCopy = None  # type: ignore[assignment, misc]

_MOST_TRIES = 12
_POLL_SECONDS = 0.002
_PATIENCE_SECONDS = 20
_PATIENCE_PER_BYTE = 1e-8
_FAILURES = {
    "crashed": "the scan misread the heap",
    "no room": "there is too little memory left for a deep scan",
    "unreadable": "the system does not show which pages are resident",
}
_SHARED_BY_ALL = re.compile(
    r"^$|/(ld-|lib(python3|c|m|pthread|stdc\+\+|c\+\+|gcc_s|g?omp)[.-])[^/]*$"
)
_ANYONES = ("builtins", "ctypes")  # whose objects wrap any library's
# What a smart pointer's control block holds says more than the block's own class.
_WRAPPER = re.compile(r"std::(?:\w+::)?(?:_Sp_counted_\w+|__shared_ptr_\w+)<([^<>,*]+)")


class Scan(NamedTuple):
    totals: Scanned
    addresses: list[tuple[int, int]]  # nodes, each with the address of its largest block


def scan(scene: Scene, walk: Walk, earlier: list[Region], arenas: Sequence[Arena]) -> Scan:
    """`earlier` were read before the walk. An UnsupportedError has a clause that says why not."""
    if FrozenCopy is None:
        raise UnsupportedError("a deep scan needs Linux")
    figures = allocators.malloc_figures()
    if figures is None or not figures.is_glibc:
        raise UnsupportedError("a deep scan needs glibc's malloc, and this process has another")
    libraries = sorted((start, end, path) for path, _, start, end in loaded_libraries())
    inside_libc = address_of("gnu_get_libc_version")
    libc = next((start, end) for start, end, _ in libraries if start <= inside_libc < end)
    families = _Families()
    images = [(start, end, families.of_library(path)) for start, end, path in libraries]
    room = gauges.room_bytes() // 2
    try:
        with FrozenCopy(walk, images, families.of_class, libc, _heap_start(), room) as copy:
            copy.set_earlier_mappings((region.start, region.end) for region in earlier)
            copy.divide(
                [region for arena in arenas for region in arena.regions],
                [block for arena in arenas for block in arena.live_blocks],
            )
            _run(copy)
            addresses = copy.link_objects(BLOCKS_STEP, _describe)
            addresses += _link_others(scene, copy, [path for _, _, path in libraries])
            return Scan(Scanned(*copy.totals[1:3]), addresses)
    except OSError as error:
        reason = f"the system refused to copy the process for a deep scan ({error.strerror})"
        raise UnsupportedError(reason) from None


class _Families:
    """Numbers for packages, so that the scan can tell when a path crosses from one to another."""

    def __init__(self) -> None:
        self._numbers = {"": 0, SYSTEM: 1}

    def of_library(self, path: str) -> int:
        package = "" if _SHARED_BY_ALL.search(path) else package_of(path) or SYSTEM
        return self._numbers.setdefault(package, len(self._numbers))

    def of_class(self, cls: type, native: type) -> tuple[int, bool] | None:
        package = stem_of(module_of(cls))
        if package == "tensorscope":  # its objects lead to the capture's own tables
            return None
        is_standard = package in sys.stdlib_module_names and package not in _ANYONES
        return self._numbers.get(SYSTEM if is_standard else package, 0), not is_opaque(cls, native)


def _run(copy: "FrozenCopy") -> None:
    """A copy is of no use if it was made while another thread was in the middle of malloc."""
    deadline = time.monotonic() + _PATIENCE_SECONDS + process.resident_bytes() * _PATIENCE_PER_BYTE
    for tries_left in reversed(range(_MOST_TRIES)):
        figures = allocators.malloc_figures()
        copy.start(figures.used if figures else 0, _stack_pointers(), is_last_try=tries_left < 4)
        while (status := copy.status()) is None:
            if time.monotonic() > deadline:
                raise UnsupportedError("the deep scan took too long")
            time.sleep(_POLL_SECONDS)
        if status == "done":
            return
        if status not in ("busy", "inconsistent"):
            raise UnsupportedError(_FAILURES[status])
    raise UnsupportedError("this glibc's heap was not understood")


def _heap_start() -> int:
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    return int(fields[44])  # start_brk


def _stack_pointers() -> Iterator[int]:
    """Of the threads that are waiting. What lies beyond those on their stacks is stale."""
    for thread in os.listdir("/proc/self/task"):
        with suppress(OSError, IndexError, ValueError):  # it has ended, or is running
            yield int(Path(f"/proc/self/task/{thread}/syscall").read_bytes().split()[-2], 16)


def _describe(cxx_class: str | None, owner: type) -> Kind:
    package = stem_of(module_of(owner))
    return _blocks(cxx_class, f"{type_name(owner) if package in _ANYONES else package} blocks")


def _blocks(cxx_class: str | None, otherwise: str) -> Kind:
    wrapped = _WRAPPER.match(cxx_class or "")
    name = (wrapped[1] if wrapped else cxx_class or "").replace("(anonymous namespace)::", "")
    return Kind("native memory", Role.BLOCKS, name.partition("<")[0] or otherwise)


def _link_others(scene: Scene, copy: "FrozenCopy", paths: list[str]) -> Iterator[tuple[int, int]]:
    """The blocks that a library's globals keep, and those that nothing does."""
    heap = scene.heap
    for owner, name, nbytes, count, largest in copy.other_shares():
        if isinstance(owner, int):
            package, file = package_of(paths[owner]), os.path.basename(paths[owner])
            holder = scene.holders.get(Holder("module", package))
            if holder is None or package == "tensorscope":
                continue
            node = heap.virtual(_blocks(name, f"{package} blocks"))
            heap.link(holder, node, f"<the globals of {file}>", HIDDEN | INFERRED)
        else:
            if owner == "objects":
                detail = plural(count, f"{type_name(name)} object")
            else:
                detail = plural(count, f"{owner} block") + (f" of {name}" if name else "")
            node = heap.virtual(Kind("lost memory", Role.LOST_BLOCKS, detail, length=count))
            heap.add_unexplained(node, 1)
        heap.estimate(node, nbytes)
        yield node, largest
