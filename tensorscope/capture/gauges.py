"""The limits on the process, and how to read the room under each.

A gauge is plain data, so that cysrc/linux/limit/meter.hpp can read it too, without the GIL.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tensorscope.capture import cgroups, process
from tensorscope.capture.watchers import watchers
from tensorscope.errors import UsageError
from tensorscope.model import limits
from tensorscope.model.limits import Limit
from tensorscope.model.sizes import parse_size

if sys.platform == "linux":
    import resource

_STATUS, _MEMORY = Path("/proc/self/status"), Path("/proc/meminfo")
_KIB = 1024
_PLENTY = 2_000_000_000  # asking about swap is slow on Windows

chosen_sizes: list[int] = []  # of the fuses that are armed


class Term(NamedTuple):
    path: Path
    word: str  # that the figure's line starts with; empty for a file of one number
    factor: int


class Gauge(NamedTuple):
    """The room is `base` plus the terms or, if there are none, less what the process uses."""

    source: str
    nbytes: int
    base: int
    terms: tuple[Term, ...] = ()

    @property
    def margin(self) -> int:
        return limits.margin_of(self.nbytes)


def nearest_limit() -> Limit:
    return min(_limits(), key=lambda limit: limit.room_bytes)


def room_bytes() -> int:
    """What a look may take. Nothing enforces a limit that the process has passed already."""
    unenforced = (limits.HUB, limits.CHOSEN)
    return min(
        each.room_bytes for each in _limits() if each.room_bytes or each.source not in unenforced
    )


def used_bytes() -> int:
    """What counts against a limit on this process alone."""
    return process.resident_bytes() if watchers is None else watchers.used_bytes()


def publish() -> None:
    """Tell the fuse and the record what the limits are now."""
    free = tuple(Term(_MEMORY, word, _KIB) for word in ("MemAvailable:", "SwapFree:"))
    machine = Gauge(limits.MACHINE, psutil.virtual_memory().total, 0, free)
    watchers.set_gauges([machine, *_gauges()])


def _limits() -> Iterator[Limit]:
    memory = psutil.virtual_memory()
    swap = psutil.swap_memory().free if memory.available < _PLENTY else 0
    yield Limit(limits.MACHINE, int(memory.total), memory.available + swap)
    for source, nbytes, base, terms in _gauges():
        with suppress(OSError):
            room = base + (sum(map(_read, terms)) if terms else -used_bytes())
            yield Limit(source, nbytes, max(room, 0))


def _gauges() -> Iterator[Gauge]:
    for limit, usage_file, statistics_file, cache in cgroups.limited_groups():
        terms = (Term(usage_file, "", -1), *(Term(statistics_file, word, 1) for word in cache))
        yield Gauge(limits.CGROUP, limit, limit, terms)
    if sys.platform == "linux":
        for source, kind, word in (
            (limits.ADDRESSES, resource.RLIMIT_AS, "VmSize:"),
            (limits.DATA, resource.RLIMIT_DATA, "VmData:"),
        ):
            if 0 < (limit := resource.getrlimit(kind)[0]) < cgroups.UNLIMITED:
                yield Gauge(source, limit, limit, (Term(_STATUS, word, -_KIB),))
    with suppress(KeyError, UsageError):
        if limit := parse_size(os.environ["MEM_LIMIT"]):
            yield Gauge(limits.HUB, limit, limit)
    for limit in chosen_sizes:
        yield Gauge(limits.CHOSEN, limit, limit)


def _read(term: Term) -> int:
    found = re.search(rf"^{term.word}\s*(\d+)".encode(), term.path.read_bytes(), re.MULTILINE)
    return term.factor * int(found[1]) if found else 0
