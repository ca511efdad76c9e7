"""One watch: choose how each byte is observed, and say what that cannot see."""

import atexit
import importlib.util
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING

from tensorscope._native.watch.contents import MOST_RUNS, Contents
from tensorscope._native.watch.lines import Watcher, merged
from tensorscope.capture.tracking.sites import library_markers
from tensorscope.errors import UnsupportedError, UsageError
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import WatchOutcome
from tensorscope.sanitize.watch.subject import Subject
from tensorscope.sanitize.watch.writers import site_of, strips_of, writers_of

if TYPE_CHECKING:
    from tensorscope._native.linux.watch.traps import PageTraps

_MOST_COMPARED = 1 << 20  # bytes, after each line
_COUNTED = (
    "This relies on torch's version counter, which misses writes through `.data`, NumPy or native "
    "code, and also counts those to any other view of the same base."
)
_SHARED = "Not seen: writes by other processes, or through another mapping of the same memory."
_DISPLACED = "A debugger or another tracer was in charge, so some writes have no line."

_lock = threading.RLock()
_open: list["Session"] = []


def has_page_traps() -> bool:
    return importlib.util.find_spec("tensorscope._native.linux.watch.traps") is not None


class Session:
    """Watches from `open()` until `close()`, and is plain data from then on."""

    def __init__(self, subject: Subject, label: str) -> None:
        self._subject, self._label = subject, label
        self._notes, self._undo = list(subject.notes), ExitStack()
        self._footprints = subject.on_host + subject.on_devices
        self._spans = merged(((each.low, each.high) for each in self._footprints), -1)
        self._traps: PageTraps | None = None
        self._watcher: Watcher | None = None
        self._final: WatchOutcome | None = None
        try:
            self._contents = Contents(self._footprints)
        except OverflowError:
            text = f"has over {MOST_RUNS:,} separate pieces. Watch a part of it, or its base"
            raise UsageError(f"{label} {text}.") from None
        self._nbytes = self._bytes_within(self._spans)

    @property
    def has_traps(self) -> bool:
        return self._traps is not None

    def open(self) -> None:
        with _lock:
            if self._watcher is not None or self._final is not None:
                raise UsageError("A watch runs once. Call `watch` again for another block.")
            _open.append(self)
            self._undo.callback(_open.remove, self)
            try:
                self._watcher = self._new_watcher()
                self._undo.callback(self._watcher.stop)
                self._watcher.start()
            except BaseException:
                self._undo.close()
                raise

    def close(self) -> None:
        with _lock:
            self._undo.close()
            self._final = self.outcome()
            self._subject, self._contents = Subject(), Contents([])
            self._watcher = None

    def outcome(self) -> WatchOutcome:
        if self._final is not None:
            return self._final
        watcher, notes = self._watcher, list(self._notes)
        assert watcher is not None
        if watcher.moved_at is not None:
            place = site_of(watcher.moved_at)
            notes.insert(0, f"The watch ended at {place}, where the array got other memory.")
        if watcher.was_displaced:
            notes.insert(0, _DISPLACED)
        if watcher.has_lost_records or (self._traps is not None and self._traps.has_lost_writes):
            notes.insert(0, "There were too many faults to record them all.")
        writers = writers_of(dict(watcher.records))
        strips = strips_of(self._label, self._footprints, self._spans, self._contents, writers)
        writes = tuple(writer.write for writer in writers)
        return WatchOutcome(self._label, self._nbytes, writes, tuple(notes), strips)

    def _new_watcher(self) -> Watcher:
        subject, compared = self._subject, self._spans
        is_small = self._nbytes <= _MOST_COMPARED
        is_counted = bool(subject.on_devices) or not (has_page_traps() or is_small)
        if is_counted and not subject.counters:
            where = "on a device" if subject.on_devices else "of over 1 MiB outside Linux"
            raise UnsupportedError(
                f"Of arrays {where}, only torch's with a version can be watched."
            )
        if is_counted:
            compared = []
            self._notes.append(_COUNTED)
        elif has_page_traps():
            compared = self._prepare_traps()
        else:
            self._contents.remember([])
        if nbytes := self._bytes_within(compared):
            part = "" if nbytes == self._nbytes else f" in {format_bytes(nbytes)} at its ends"
            self._notes.append(f"Not seen{part}: a write that leaves every byte as it was.")
        counters = subject.counters if is_counted else ()
        markers = library_markers()
        return Watcher(self._contents, compared, self._traps, counters, subject.anchors, markers)

    def _prepare_traps(self) -> list[tuple[int, int]]:
        """Returns the ranges that are left to compare."""
        from tensorscope._native.linux.watch.traps import PageTraps
        from tensorscope.sanitize.watch.pages import FILLING_HOOKS, PAGE, pages_of

        trapped, compared, is_shared = pages_of(self._spans)
        whole_pages = self._contents.whole_pages(PAGE)
        filled = [
            (max(start, low), min(end, high))
            for low, high in trapped
            for start, end in whole_pages
            if start < high and low < end
        ]
        if trapped or compared:
            self._contents.remember(filled)
        if trapped:
            self._traps = PageTraps(merged(trapped), filled)
            self._undo.callback(FILLING_HOOKS.release)
            FILLING_HOOKS.acquire()
            self._notes.append("Not seen: what a device writes straight to this memory.")
        if self._bytes_within(trapped) > self._bytes_within(filled):
            text = "a write that leaves every byte as it was, on a page that it only partly covers"
            self._notes.append(f"Not always seen: {text}.")
        self._notes += [_SHARED] * is_shared
        return compared

    def _bytes_within(self, ranges: list[tuple[int, int]]) -> int:
        return sum(self._contents.bytes_within(*each) for each in ranges)


@atexit.register
def _close_all() -> None:
    """Python is about to free the arrays."""
    for session in _open[::-1]:
        session.close()
