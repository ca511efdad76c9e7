"""One run of tracking, and its cells."""

import heapq
from collections import Counter, defaultdict, deque
from dataclasses import replace
from typing import NamedTuple

from tensorscope._native.track import recorder
from tensorscope.capture.tracking.own_record import RECORD
from tensorscope.capture.tracking.resident import ResidentWatch, Stretch
from tensorscope.capture.tracking.sites import library_markers
from tensorscope.capture.tracking.tracker import TRACKER
from tensorscope.model.events import NOTABLE_CHANGE, BlockEvent, CellUsage, PeakLine, Usage
from tensorscope.model.findings import Site
from tensorscope.model.units import plural

DEFAULT_MIN_BYTES = 65536
MAX_CELLS = 1000
MAX_PEAK_LINES = 10


class _OpenCell(NamedTuple):
    number: int
    account: recorder.Account
    run_before: recorder.Reading


class Recording:
    """Tracks from its creation until `stop()`, and is plain data from then on.

    With `max_events`, it keeps that many allocations and frees between calls of `take_events()`.
    With `native`, it also counts the blocks of Arrow and malloc, and watches resident memory.
    With either that or `keeps_record`, the process keeps a record in case it is killed.
    """

    def __init__(
        self,
        min_bytes: int,
        *,
        cuda: bool = False,
        native: bool = False,
        max_events: int = 0,
        keeps_record: bool = False,
    ) -> None:
        self.min_bytes = min_bytes
        self.cuda = cuda
        self._native = native
        self._cell: _OpenCell | None = None
        self._cells: deque[CellUsage] = deque(maxlen=MAX_CELLS)
        self._cells_counted = 0
        self._peak_cells: dict[int, int] = {}  # the last cell to raise the peak, by that peak
        self._state: recorder.Account | Usage = TRACKER.open(
            min_bytes, cuda=cuda, native=native, max_events=max_events
        )
        self._resident = ResidentWatch() if native else None
        self._whole = self._stretch()  # up to the end of the last cell
        if native or keeps_record:
            with TRACKER.lock:
                RECORD.keep(self, library_markers())

    @property
    def is_open(self) -> bool:
        return not isinstance(self._state, Usage)

    def stop(self) -> None:
        with TRACKER.lock:
            if isinstance(account := self._state, Usage):
                return
            try:
                if self._cell:
                    self.end_cell()
                account.close()
                self._state = self.usage()
            finally:
                self._resident = None
                RECORD.drop(self)
                TRACKER.close(account)

    def begin_cell(self, number: int, cell_id: str = "") -> None:
        with TRACKER.lock:
            if isinstance(account := self._state, Usage):
                return
            TRACKER.sites.set_running(number)
            RECORD.begin_cell(number, cell_id)
            account.set_paused(False)
            TRACKER.hook_new_libraries()
            self._restart_watch(paused=False)
            own = recorder.Account(self.min_bytes, native=self._native)
            self._cell = _OpenCell(number, own, account.read())

    def end_cell(self) -> None:
        """The timeline stands still until the next cell, or idle hours would fill it."""
        with TRACKER.lock:
            if isinstance(account := self._state, Usage):
                return
            account.set_paused(True)
            if cell := self._cell:
                self._cell = None
                cell.account.close()
                if usage := self._measure(cell, account.read()):
                    self._cells.append(usage)
                    self._cells_counted += 1
            self._restart_watch(paused=True)
            RECORD.end_cell()
            TRACKER.sites.set_running(None)
            TRACKER.sites.sweep()

    def take_events(self) -> list[BlockEvent]:
        """Allocations and frees since the last call, in order. Take the last before `stop()`."""
        with TRACKER.lock:
            if isinstance(account := self._state, Usage):
                return []
            return [
                BlockEvent(freed, TRACKER.describe(raw)) for freed, raw in account.take_events()
            ]

    def usage(self) -> Usage:
        """The figures so far, those of the running cell included."""
        with TRACKER.lock:
            if isinstance(account := self._state, Usage):
                return account
            run = account.read()
            totals = run.totals
            running = self._measure(self._cell, run) if self._cell else None
            latest = self._stretch()
            peak = max(latest.peak, self._whole.peak)
            return Usage(
                min_bytes=self.min_bytes,
                allocated_bytes=totals["allocated"],
                freed_bytes=totals["freed"],
                kept_bytes=_live_bytes(run),
                peak_bytes=totals["peak"],
                peak_cell=self._peak_cells.get(totals["peak"]),
                peak_lines=_peak_lines(run),
                cells=(*self._cells, running) if running else tuple(self._cells),
                timeline=_timeline(run),
                notes=self._notes(lost=totals["lost"]),
                resident_change_bytes=latest.end - self._whole.start,
                resident_peak_bytes=peak,
                resident_rise_bytes=peak - self._whole.start,
            )

    def largest_line(self) -> PeakLine | None:
        """At the peak of the running cell, or else of the whole run."""
        with TRACKER.lock:
            account = self._cell.account if self._cell else self._state
            lines = (
                account.peak_lines if isinstance(account, Usage) else _peak_lines(account.read())
            )
            return lines[0] if lines else None

    def _measure(self, cell: _OpenCell, run: recorder.Reading) -> CellUsage | None:
        if run.totals["peak"] > cell.run_before.totals["peak"]:
            self._peak_cells = {run.totals["peak"]: cell.number}
        return _cell_usage(cell, run, self._stretch())

    def _stretch(self) -> Stretch:
        return self._resident.read() if self._resident else Stretch(0, 0, 0)

    def _restart_watch(self, *, paused: bool) -> None:
        if self._resident:
            self._whole = self._whole._replace(peak=max(self._whole.peak, self._stretch().peak))
            self._resident.restart(paused=paused)

    def _notes(self, lost: int) -> tuple[str, ...]:
        notes = list(TRACKER.notes())
        if lost:
            notes.append(f"there was no room for {plural(lost, 'record')}")
        if dropped := self._cells_counted - len(self._cells):
            notes.append(f"the table has dropped its oldest {plural(dropped, 'cell')}")
        return tuple(notes)


def _cell_usage(cell: _OpenCell, run: recorder.Reading, resident: Stretch) -> CellUsage | None:
    """None if the cell neither allocated nor freed anything."""
    own = cell.account.read()
    freed = run.totals["freed"] - cell.run_before.totals["freed"]
    has_moved = resident.peak - min(resident.start, resident.end) >= NOTABLE_CHANGE
    if not (own.totals["allocated"] or freed or has_moved):
        return None
    return CellUsage(
        cell=cell.number,
        allocated_bytes=own.totals["allocated"],
        freed_bytes=freed,
        kept_bytes=_live_bytes(own),
        peak_bytes=own.totals["peak"],
        peak_lines=_peak_lines(own),
        live_bytes=_live_bytes(run),
        start=cell.run_before.seconds,
        end=run.seconds,
        resident_change_bytes=resident.end - resident.start,
        resident_peak_bytes=resident.peak,
    )


def _live_bytes(reading: recorder.Reading) -> int:
    return reading.totals["allocated"] - reading.totals["freed"]


def _peak_lines(reading: recorder.Reading) -> tuple[PeakLine, ...]:
    """A line that allocated through several functions is named with the one that took most."""
    lines: defaultdict[Site, Counter[Site]] = defaultdict(Counter)
    for number, nbytes in sorted(reading.shares_at_peak()):
        site = TRACKER.sites[number]
        lines[replace(site, function=None)][site] += nbytes
    largest = heapq.nlargest(MAX_PEAK_LINES, lines.values(), key=Counter.total)
    return tuple(PeakLine(sites.most_common(1)[0][0], sites.total()) for sites in largest)


def _timeline(reading: recorder.Reading) -> tuple[tuple[float, int], ...]:
    """A point wherever the level changes, and one for now."""
    width, peaks = reading.timeline()
    steps = ((i * width, peak) for i, peak in enumerate(peaks) if i == 0 or peak != peaks[i - 1])
    return (*steps, (reading.seconds, _live_bytes(reading)))
