"""The answers of `limit` and `last`."""

import time
from dataclasses import dataclass, field

from tensorscope.model.events import PeakLine
from tensorscope.model.findings import Site
from tensorscope.model.limits import Limit
from tensorscope.model.record import ProcessRecord
from tensorscope.model.units import format_bytes, plural
from tensorscope.render.document import Block, Break, Column, Table, muted, paragraph, strong
from tensorscope.results.base import Result

_NOTABLE_RISE = 10_000_000


@dataclass(frozen=True, repr=False)
class Armed(Result):
    """`limit_bytes` is the limit that was nearest when the fuse was armed."""

    limit_bytes: int
    notes: tuple[str, ...]
    _limit: Limit

    def _report(self) -> list[Block]:
        return [paragraph(f"The fuse is on, with {self._limit.describe_room()}.")]


@dataclass(frozen=True, repr=False)
class Last(Result):
    """A process's last moment. `peak_lines` are those whose live buffers were largest then."""

    pid: int
    site: Site | None
    resident_bytes: int
    limit_bytes: int | None
    peak_lines: tuple[PeakLine, ...]
    notes: tuple[str, ...]
    _record: ProcessRecord = field(compare=False)
    _cause: str = ""  # where more is known than the record says, such as "was terminated"

    def _report(self) -> list[Block]:
        record = self._record
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.time))
        ending = describe_ending(record, self._cause)
        blocks: list[Block] = [paragraph(strong(f"Process {self.pid} {ending}"), f", at {when}.")]
        room = f", with {record.limit.describe_room()}" if record.limit else ""
        blocks.append(paragraph(f"It had {format_bytes(self.resident_bytes)} resident{room}."))
        rise = self.resident_bytes - min(record.timeline, default=self.resident_bytes)
        if rise >= _NOTABLE_RISE:
            seconds = plural(record.timeline[::-1].index(min(record.timeline)) + 1, "second")
            blocks.append(paragraph(f"That had risen by {format_bytes(rise)} in {seconds}."))
        if not (self._cause or record.was_out_of_memory):
            blocks.append(paragraph(muted("Nothing shows that a lack of memory was the cause.")))
        if self.peak_lines:
            columns = [Column("buffers", numeric=True), Column("allocated in")]
            rows = [(format_bytes(each.nbytes), str(each.site)) for each in self.peak_lines]
            blocks += [Break(), Table(columns, rows)]
        return blocks


def last_of(record: ProcessRecord, cause: str = "") -> Last:
    limit = record.limit.nbytes if record.limit else None
    return Last(
        record.pid, record.site, record.resident_bytes, limit, record.lines, (), record, cause
    )


def describe_ending(record: ProcessRecord, cause: str = "") -> str:
    """To follow the name of the process."""
    cause = cause or (
        "probably ran out of memory" if record.was_out_of_memory else "ended abruptly"
    )
    if record.site is None:
        return cause
    caller = (
        f", called from In[{record.cell}]" if record.cell not in (None, record.site.cell) else ""
    )
    return f"{cause} in {record.site}{caller}"
