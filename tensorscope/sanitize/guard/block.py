"""A guarded block. Blocks may nest or overlap, and each sees what happens while it is open."""

import atexit
import os
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tensorscope._native.linux.guard import watch
from tensorscope.capture.tracking.sites import library_markers
from tensorscope.capture.tracking.tracker import site_at
from tensorscope.errors import OutOfMemoryError
from tensorscope.model.findings import Site
from tensorscope.model.units import plural
from tensorscope.sanitize.guard.findings import findings_of
from tensorscope.sanitize.guard.hooks import GuardHooks
from tensorscope.sanitize.guard.incidents import Access, BareRelease, with_known_owners
from tensorscope.sanitize.outcomes import GuardOutcome

_SHORTFALLS = {
    "near_mapping_limit": "Guarding stopped near the limit on memory mappings (vm.max_map_count),"
    " so {buffers} went unguarded. Guard less at a time.",
    "without_room": "There was no room for the guard pages of {buffers}.",
    "unrecorded": "There were too many faults to record them all.",
}


class Block:
    """Guards from its creation until `close()`, and is plain data from then on."""

    def __init__(self) -> None:
        self.accesses: list[Access] = []
        self.releases: list[BareRelease] = []
        self.counts: Counter[str] = Counter()
        self._final: GuardOutcome | None = None
        _WATCH.open(self)

    def close(self) -> None:
        with _WATCH.lock:
            if self._final is None:
                try:
                    self._final = self.outcome()
                finally:
                    _WATCH.close(self)

    def outcome(self) -> GuardOutcome:
        with _WATCH.lock:
            if self._final is not None:
                return self._final
            _WATCH.collect()
            shortfalls = [
                note.format(buffers=plural(self.counts[reason], "buffer"))
                for reason, note in _SHORTFALLS.items()
                if self.counts[reason]
            ]
            return GuardOutcome(
                findings=findings_of(self.accesses, self.releases, _WATCH.sites),
                guarded_buffers=self.counts["guarded"],
                notes=(*_WATCH.hooks.hooking.boundary.notes, *shortfalls),
            )


class _Watch:
    """The process's one native guard, which is on while any block is open."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.sites: dict[int, Site | None] = {}
        self.hooks = GuardHooks(self.lock, self._probe)
        self._blocks: list[Block] = []
        unlock = self.lock.release
        os.register_at_fork(before=self.lock.acquire, after_in_parent=unlock, after_in_child=unlock)
        atexit.register(self._close_all)

    def open(self, block: Block) -> None:
        with self.lock:
            if not self._blocks:
                self._begin()
            self.collect()
            self._blocks.append(block)

    def close(self, block: Block) -> None:
        with self.lock:
            self._blocks.remove(block)
            if not self._blocks:
                self._end()

    def collect(self, probes: int = 0) -> Counter[str]:
        """Hand what has happened since the last call to each open block."""
        raw_accesses, raw_releases, raw_counts = watch.take_incidents()
        for number, file, line, function in watch.take_lines():
            self.sites[number] = site_at(file, line, function)
        accesses = [Access(**raw) for raw in raw_accesses]
        accesses = with_known_owners(accesses, self.hooks.hooking.boundary)
        releases = [BareRelease(**raw).with_python_thread() for raw in raw_releases]
        counts = Counter(raw_counts)
        for block in self._blocks:
            block.accesses += accesses
            block.releases += releases
            block.counts += counts - Counter(guarded=probes)
        return counts

    def _probe(self, allocate: Callable[[], object]) -> bool:
        self.collect()
        allocate()
        return self.collect(probes=1).total() > 0

    def _begin(self) -> None:
        self.hooks = GuardHooks(self.lock, self._probe)
        try:
            if not watch.begin(_most_live_buffers(), library_markers()):
                raise OutOfMemoryError("There is no address space left for guard pages.")
            self.hooks.install()
        except BaseException:
            self._end()
            raise

    def _end(self) -> None:
        try:
            watch.end()
        finally:
            self.hooks.remove()

    def _close_all(self) -> None:
        """Python is about to free daemon threads' frames, while they may still be allocating."""
        for block in self._blocks[::-1]:
            block.close()


def _most_live_buffers() -> int:
    """Each takes two mappings. A quarter of the spare ones are left, or threads could not start."""
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        in_use = Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:
        limit, in_use = 65530, 10000  # Linux's default, and a busy process
    return max(limit - in_use, 0) * 3 // 8


_WATCH = _Watch()
