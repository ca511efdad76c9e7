"""The result of tracking."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorscope.capture.tracking import Recording
from tensorscope.model.events import NOTABLE_CHANGE, CellUsage, PeakLine, Usage
from tensorscope.model.findings import Site
from tensorscope.model.units import format_bytes, plural
from tensorscope.render.document import Block, Break, Column, Table, muted, paragraph, strong
from tensorscope.results.base import Result, plain_fields

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tensorscope.browser.protocol import Source

_CELLS_SHOWN = 30
_LINES_PER_CELL = 2


@dataclass(frozen=True, repr=False, eq=False)
class Run(Result):
    """The buffers that were allocated while tracking was on.

    The figures move until the run ends, and never after. They cover NumPy, torch on the CPU, Arrow,
    `ts.Tensor`, and blocks of 1 MB and more that any library takes from malloc.
    """

    _recording: Recording

    @property
    def min_bytes(self) -> int:
        """Smaller buffers were not recorded."""
        return self._recording.min_bytes

    @property
    def allocated_bytes(self) -> int:
        return self._recording.usage().allocated_bytes

    @property
    def freed_bytes(self) -> int:
        """Of the run's own buffers."""
        return self._recording.usage().freed_bytes

    @property
    def kept_bytes(self) -> int:
        """Allocated and not freed."""
        return self._recording.usage().kept_bytes

    @property
    def peak_bytes(self) -> int:
        """The most that was alive at once."""
        return self._recording.usage().peak_bytes

    @property
    def peak_cell(self) -> int | None:
        """Under `%track`, the cell that was running at the peak."""
        return self._recording.usage().peak_cell

    @property
    def peak_lines(self) -> tuple[PeakLine, ...]:
        """The lines whose buffers made the peak, largest first; ten at most."""
        return self._recording.usage().peak_lines

    @property
    def cells(self) -> tuple[CellUsage, ...]:
        """Under `%track`, the cells that allocated or freed something, oldest first."""
        return self._recording.usage().cells

    @property
    def timeline(self) -> tuple[tuple[float, int], ...]:
        """(seconds, bytes): the most that was alive from each point until the next."""
        return self._recording.usage().timeline

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._recording.usage().notes

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the timeline with matplotlib, on a new figure unless `ax` is given."""
        from tensorscope.render.plots import plot_timeline

        return plot_timeline(self._recording.usage(), ax)

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self._recording.usage())

    def _source(self) -> Source:
        from tensorscope.browser.protocol import Source
        from tensorscope.browser.views.timeline import timeline_view

        return Source(timeline_view(self._recording.usage()), self.notes)

    def _question(self) -> Callable[[], Result]:
        return lambda: self

    def _report(self) -> list[Block]:
        usage = self._recording.usage()
        scope = describe_threshold(usage.min_bytes)
        resident = _describe_resident(usage)
        if not usage.allocated_bytes and not resident:
            return [paragraph(f"Nothing was allocated in {scope}.")]
        if not usage.allocated_bytes:
            unseen = f"{resident}, from an allocator that is not tracked or outside {scope}."
            return [paragraph(unseen), Break(), *_cell_table(usage.cells)]
        headline = paragraph(
            strong(f"Peak {format_bytes(usage.peak_bytes)}"),
            "" if usage.peak_cell is None else f" during In[{usage.peak_cell}]",
            f": {format_bytes(usage.allocated_bytes)} allocated,"
            f" {format_bytes(usage.freed_bytes)} freed,"
            f" {format_bytes(usage.kept_bytes)} kept, in {scope}",
        )
        process = [paragraph(muted(f"{resident}."))] if resident else []
        return [headline, *process, Break(), *_cell_table(usage.cells), _peak_table(usage)]


def describe_threshold(min_bytes: int) -> str:
    if min_bytes <= 1:
        return "buffers of any size"
    # As it was most likely written: 65,536 bytes would otherwise read "65.5 kB".
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if min_bytes % size == 0 and min_bytes % 1000:
            return f"buffers of {min_bytes // size:,} {unit} and more"
    return f"buffers of {format_bytes(min_bytes)} and more"


def _describe_resident(usage: Usage) -> str:
    change, peak = usage.resident_change_bytes, usage.resident_peak_bytes
    if change >= NOTABLE_CHANGE:
        return f"Resident memory rose by {format_bytes(change)}, and peaked at {format_bytes(peak)}"
    if usage.resident_rise_bytes >= NOTABLE_CHANGE:
        rise = format_bytes(usage.resident_rise_bytes)
        return f"Resident memory rose by {rise} for a time, to a peak of {format_bytes(peak)}"
    return ""


def _cell_table(cells: tuple[CellUsage, ...]) -> list[Block]:
    if not cells:
        return []
    titles = ("allocated", "freed", "kept", "peak", "total after", "resident", "its peak")
    columns = [
        Column("cell"),
        *(Column(each, numeric=True) for each in titles),
        Column("peak from"),
    ]
    blocks: list[Block] = [Table(columns, [_cell_row(cell) for cell in cells[-_CELLS_SHOWN:]])]
    if (hidden := len(cells) - _CELLS_SHOWN) > 0:
        more = f"  and {plural(hidden, 'earlier cell')}, in the .cells of %track -o"
        blocks.append(paragraph(muted(more)))
    return [*blocks, Break()]


def _cell_row(cell: CellUsage) -> list[str]:
    shown = cell.peak_lines[:_LINES_PER_CELL]
    lines = [f"{_place(line.site, cell.cell)} ({format_bytes(line.nbytes)})" for line in shown]
    if rest := cell.peak_bytes - sum(line.nbytes for line in shown):
        lines.append(f"others ({format_bytes(rest)})")
    figures = cell.allocated_bytes, cell.freed_bytes, cell.kept_bytes, cell.peak_bytes
    sizes = map(format_bytes, (*figures, cell.live_bytes))
    change = f"{'+' * (cell.resident_change_bytes > 0)}{format_bytes(cell.resident_change_bytes)}"
    resident = change, format_bytes(cell.resident_peak_bytes)
    return [f"In[{cell.cell}]", *sizes, *resident, ", ".join(lines)]


def _place(site: Site, cell: int) -> str:
    """Within a cell's row, that cell goes without saying."""
    if site.cell != cell:
        return str(site)
    return "library code" if site.line is None else f"line {site.line}"


def _peak_table(usage: Usage) -> Table:
    rows = [
        [format_bytes(line.nbytes), str(line.site), line.site.function or ""]
        for line in usage.peak_lines
    ]
    if rest := usage.peak_bytes - sum(line.nbytes for line in usage.peak_lines):
        rows.append([format_bytes(rest), "other lines", ""])
    columns = Column("at the peak", numeric=True), Column("line"), Column("function", "code")
    return Table(columns, rows)
