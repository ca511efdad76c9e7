"""The answer of `inplace`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tensorscope.analysis.writes.verdict import Answer
from tensorscope.model.findings import Path
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import Affected, LineReport, Verdict
from tensorscope.render.document import (
    Block,
    Break,
    Column,
    Listing,
    Table,
    code,
    muted,
    paragraph,
    strong,
)
from tensorscope.render.findings import prose
from tensorscope.results.base import Result

if TYPE_CHECKING:
    from tensorscope.browser.protocol import Source


@dataclass(frozen=True, repr=False)
class Inplace(Result):
    """What a write would do.

    `reusable` says that the buffer has no other owner, so that it could be donated. Otherwise
    `blockers` are the references in the way.
    """

    statement: str
    verdict: Verdict
    reasons: tuple[str, ...]
    affected: tuple[Affected, ...]
    fix: str | None
    reusable: bool
    blockers: tuple[Path, ...]
    notes: tuple[str, ...]
    _answer: Answer
    _again: Callable[[], Result] = field(compare=False)

    def _source(self) -> Source:
        from tensorscope.browser.protocol import Source
        from tensorscope.browser.views.buffer_map import buffer_map_view

        return Source(buffer_map_view(self._answer), self.notes)

    def _question(self) -> Callable[[], Result]:
        return self._again

    def _report(self) -> list[Block]:
        first, *others = self.reasons
        blocks: list[Block] = [paragraph(strong(self.verdict), ": ", *prose(first))]
        blocks += [paragraph("  also: ", *prose(reason)) for reason in others]
        if self.fix and "\n" in self.fix:
            blocks += [paragraph("fix:"), Listing(self.fix)]
        elif self.fix:
            blocks.append(paragraph("fix: ", code(self.fix)))
        if self.reusable:
            blocks.append(
                paragraph(*prose("The buffer has no other owner, so it could be donated.", "muted"))
            )
        elif blockers := self._answer.unmentioned:
            names = ", ".join(f"`{path.summary}`" for path in blockers[:5])
            blocks.append(paragraph(*prose(f"The buffer is also held by {names}.", "muted")))
        return blocks


@dataclass(frozen=True, repr=False)
class CellWrites(Result):
    """What each line of a cell allocated, and which could have written in place."""

    lines: tuple[LineReport, ...]
    notes: tuple[str, ...]

    def _report(self) -> list[Block]:
        if not self.lines:
            return [paragraph("No line allocated a buffer of 64 KiB or more.")]
        columns = [
            Column("line", numeric=True),
            Column("runs", numeric=True),
            Column("allocated", numeric=True),
            Column("temporary", numeric=True),
            Column("statement", "code"),
        ]
        rows = [
            (
                str(line.line),
                f"{line.runs:,}" if line.runs > 1 else "",
                format_bytes(line.allocated_bytes),
                format_bytes(line.temporary_bytes) if line.temporary_bytes else "",
                line.source if len(line.source) <= 70 else f"{line.source[:69]}…",
            )
            for line in self.lines
        ]
        remarks = [(line.line, remark) for line in self.lines for remark in _remarks(line)]
        blocks: list[Block] = [Table(columns, rows), *([Break()] if remarks else [])]
        return blocks + [paragraph(muted(f"line {n}: "), *prose(text)) for n, text in remarks]


def _remarks(line: LineReport) -> Iterator[str]:
    if line.reused:
        yield f"NumPy reused {' and '.join(f'`{text}`' for text in line.reused)}"
    yield from line.obstacles
    if line.rewrite:
        saved = format_bytes(line.saved_bytes)
        yield f"`{line.rewrite}` is safe here, and saves allocating {saved}"
