"""The answers of `diff`, `leaks` and `free`: how memory changed."""

from dataclasses import dataclass, field

from tensorscope.analysis.diff import Comparison, Growth
from tensorscope.analysis.release import Release, collects
from tensorscope.model.findings import Finding
from tensorscope.model.units import format_bytes, format_estimate, plural
from tensorscope.render.document import Block, Column, Span, Table, muted, paragraph, strong
from tensorscope.render.findings import finding_blocks
from tensorscope.results.base import Result

_SHOWN = 20
_NOTABLE = 10_000_000


@dataclass(frozen=True, repr=False)
class Diff(Result):
    """`grown_bytes` is the net change in buffers, and is negative if they shrank."""

    grown_bytes: int
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    _answer: Comparison = field(compare=False)

    def _report(self) -> list[Block]:
        verb = "shrank" if self.grown_bytes < 0 else "grew"
        size = strong(format_bytes(abs(self.grown_bytes)))
        change = (f"Buffers {verb} by ", size) if self.grown_bytes else ("Buffers did not grow",)
        growth, rise = self._answer.growth, self._answer.resident_change
        beyond = rise - max(self.grown_bytes, 0) >= max(_NOTABLE, rise / 10)
        resident = f", but resident memory rose by {format_bytes(rise)}" if beyond else ""
        blocks: list[Block] = [paragraph(*change, f"{resident}.")]
        if growth:
            columns = [
                Column("grew", numeric=True),
                Column("path", "code"),
                Column("by"),
                Column("allocated in", "muted"),
            ]
            blocks.append(Table(columns, [_cells(each) for each in growth[:_SHOWN]]))
        if len(growth) > _SHOWN:
            blocks.append(paragraph(muted(f"  and {len(growth) - _SHOWN:,} smaller")))
        if unexplained := self._answer.unexplained_bytes:
            text = f"Native memory with no known holder grew by {format_estimate(unexplained)}."
            blocks.append(paragraph(text))
        return blocks


def _cells(growth: Growth) -> list[str]:
    what = plural(growth.count, "buffer") if growth.count else "Python objects"
    size = format_bytes(growth.finding.nbytes)
    if growth.is_native:
        size, what = format_estimate(growth.finding.nbytes), "native memory"
    if growth.is_children:
        return [size, ", ".join(map(str, growth.finding.holders)), "child processes", ""]
    return [size, growth.where, what, str(growth.finding.site or "")]


@dataclass(frozen=True, repr=False)
class Leaks(Result):
    """What a function leaves behind on every call."""

    bytes_per_call: int
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    _runs: int
    _doubt: str = ""  # if the process's own figures do not bear "no leak" out

    def _report(self) -> list[Block]:
        runs = f"over {self._runs} runs, after warming up"
        if not self.findings and self._doubt:
            return [paragraph(strong("No steady leak"), f" {runs}, but {self._doubt}.")]
        if not self.findings:
            return [paragraph(strong("No leak"), f": nothing grew steadily {runs}.")]
        size = strong(f"{format_bytes(self.bytes_per_call)} for each run")
        return [paragraph("Leaks ", size, f", {runs}."), *finding_blocks(self.findings[:_SHOWN])]


@dataclass(frozen=True, repr=False)
class Freed(Result):
    """`freed_bytes` counts buffers. It is measured, or in a dry run predicted."""

    freed_bytes: int
    object_bytes: int
    returned_bytes: (
        int  # by how much resident memory fell; in a dry run, the prediction for "cache"
    )
    dry_run: bool
    notes: tuple[str, ...]
    _releases: tuple[Release, ...]
    _is_measured: bool = True

    def _report(self) -> list[Block]:
        objects = f" and {format_bytes(self.object_bytes)} of Python objects"
        size: list[str | Span] = [strong(format_bytes(self.freed_bytes)), " of buffers"]
        size += [objects] if self.object_bytes >= 1_000_000 else []
        if self.dry_run:
            columns = [Column("kind", "code"), Column("frees", numeric=True), Column("gives up")]
            rows = [(kind, format_bytes(nbytes), cost) for kind, nbytes, cost in self._releases]
            cached = f", and give back {format_estimate(self.returned_bytes)} that is free already"
            ending = f"{cached if self.returned_bytes >= 1_000_000 else ''}."
            total = paragraph("Nothing was freed. Together these would free ", *size, ending)
            return [Table(columns, rows), total]
        returned = f"; resident memory fell by {format_bytes(max(self.returned_bytes, 0))}."
        if not collects([each.kind for each in self._releases]):
            return [paragraph(f"Allocators gave back their free memory{returned}")]
        if not self._is_measured:
            size = ["what it could, with no room to count the buffers"]
        blocks: list[Block] = [paragraph("Freed ", *size, returned)]
        if costs := [cost for _, _, cost in self._releases if cost]:
            blocks.append(paragraph(muted(f"Given up: {'; '.join(costs)}.")))
        return blocks
