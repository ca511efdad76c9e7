"""The process's descendants, measured from outside."""

import os
import re
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

_KIB = 1024
_FIGURE = re.compile(rb"^(\w+): +(\d+) kB", re.MULTILINE)
# Measuring walks a process's page tables. One that has touched no new page is left alone so long.
_SECONDS_TO_REUSE = 30

_Answer = TypeVar("_Answer")


class Descendant(NamedTuple):
    pid: int
    parent: int
    name: str
    private_bytes: int
    faults: int  # it has copied no more pages than this


class _Pages(NamedTuple):
    written: int  # that no other process maps
    anonymous: int
    share: int  # of its anonymous pages, each divided by the number of processes that map it

    @property
    def share_of_shared(self) -> int:
        return max(self.share - self.written, 0)


# By pid and start time: its count of faults, when it was measured, and the result.
_measured: dict[tuple[int, bytes], tuple[int, float, _Pages]] = {}


def descendants() -> list[Descendant]:
    """Parents come before their children."""
    if sys.platform != "linux":
        return _by_psutil()
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        _measured.clear()
        return []
    found: dict[Descendant, _Pages] = {}
    earlier = _measured.copy()
    _measured.clear()
    for pid in _listed():
        with suppress(OSError):  # it has ended
            name, _, rest = (
                Path(f"/proc/{pid}/stat").read_bytes().partition(b"(")[2].rpartition(b")")
            )
            fields = rest.split()
            key, faults = (pid, fields[19]), int(fields[7])
            entry = earlier.get(key)
            if not entry or entry[0] != faults or entry[1] < time.monotonic() - _SECONDS_TO_REUSE:
                entry = faults, time.monotonic(), _pages_of(pid)
            if fields[0] != b"Z":
                _measured[key] = entry
                found[Descendant(pid, int(fields[1]), os.fsdecode(name), 0, faults)] = entry[2]
    return _with_private_bytes(found)


def _listed() -> list[int]:
    """The system's own list, where it has one, is much quicker than asking every process."""
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return [each.pid for each in psutil.Process().children(recursive=True)]
    pids = [os.getpid()]
    for pid in pids:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                    pids += map(int, file.read().split())
    return pids[1:]


def _pages_of(pid: int | str) -> _Pages:
    folder, figures = Path(f"/proc/{pid}"), dict[bytes, int]()
    # Some sandboxes have only the longer file.
    file = folder / "smaps_rollup" if (folder / "smaps_rollup").exists() else folder / "smaps"
    for word, number in _FIGURE.findall(file.read_bytes()):
        figures[word] = figures.get(word, 0) + _KIB * int(number)
    written, anonymous = figures.get(b"Private_Dirty", 0), figures.get(b"Anonymous", 0)
    return _Pages(written, anonymous, figures.get(b"Pss_Anon", min(written, anonymous)))


def _with_private_bytes(found: dict[Descendant, _Pages]) -> list[Descendant]:
    """A page that forks share with their parent is the parent's, as it would outlast them.

    When the parent writes to one, its forks are left with the old page between them.
    """
    pages = {each.pid: figures for each, figures in found.items()}
    shares = {pid: figures.share_of_shared for pid, figures in pages.items()}
    families = defaultdict(list)
    for each in found:
        families[each.parent].append(each.pid)
    for parent, forks in reversed(families.items()):
        if total := sum(shares[pid] for pid in forks):
            figures = pages.get(parent) or _pages_of("self")
            lent = min(figures.anonymous - figures.share, total)
            shares[parent] = shares.get(parent, 0) + lent
            for pid in forks:
                shares[pid] -= shares[pid] * lent // total
    return [
        each._replace(private_bytes=pages[each.pid].written + shares[each.pid]) for each in found
    ]


def _by_psutil() -> list[Descendant]:
    """These systems seldom fork, and need privileges to tell what is private."""
    found = []
    for each in psutil.Process().children(recursive=True):
        parent, memory = _ask(each.ppid), _ask(each.memory_info)
        if parent is not None and memory is not None:
            found.append(Descendant(each.pid, parent, _ask(each.name) or "unnamed", memory.rss, 0))
    return found


def _ask(question: Callable[[], _Answer]) -> _Answer | None:
    """None if the process has ended, or the system will not say."""
    try:
        return question()
    except (psutil.Error, OSError) as error:
        # psutil may leave the error in a cycle, which would keep our callers' variables alive.
        traceback.clear_frames(error.__traceback__)
        return None
