"""The answers of `why` and `refs`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.refs import Referrers
from tensorscope.analysis.why import MOST_PATHS, Explanation
from tensorscope.model.findings import CountEvent, Finding, Holder, Path
from tensorscope.model.units import format_bytes, plural
from tensorscope.render.document import (
    Block,
    Column,
    Span,
    Table,
    code,
    muted,
    name,
    paragraph,
    strong,
)
from tensorscope.render.findings import finding_blocks
from tensorscope.results.base import Result
from tensorscope.results.requery import Verbs, asking

if TYPE_CHECKING:
    from tensorscope.browser.protocol import Source

_SHOWN_PATHS = 4  # for each holder
_SHOWN_HOLDERS = 20
_SHOWN_REFERRERS = 30


@dataclass(frozen=True, repr=False)
class Why(Result):
    """Who keeps a buffer alive, or the buffers that an object holds."""

    target: str
    held_bytes: int
    freed_bytes: int | None  # by deleting the target, if it is a variable
    exact: bool
    holders: tuple[Holder, ...]
    paths: tuple[Path, ...]
    borrowers: tuple[Path, ...]
    fix: str | None
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    _answer: Explanation = field(compare=False)
    _ledger: Ledger = field(compare=False)
    _verbs: Verbs
    _expression: str | None = None  # what was evaluated, if anything

    def _source(self) -> Source:
        from tensorscope.browser.explorer import Explorer
        from tensorscope.browser.protocol import Source
        from tensorscope.browser.views.graph import graph_view

        explorer = Explorer(self._ledger, (), self._verbs.verdict_view)
        return Source(graph_view(self._ledger, self._answer), self.notes, explorer)

    def _question(self) -> Callable[[], Result] | None:
        return asking(self._verbs.why, self._expression) if self._expression else None

    def _report(self) -> list[Block]:
        blocks: list[Block] = [paragraph(*self._headline())]
        if self.paths or self.borrowers:
            columns = [
                Column("holder"),
                Column("path", "code"),
                Column("what"),
                Column("size", numeric=True),
                Column("allocated in", "muted"),
            ]
            blocks.append(Table(columns, self._rows(), header=False))
        steps = [*map(code, (self.fix or "").splitlines()), *map(Span, self._answer.advice)]
        if steps:
            joined = [part for step in steps for part in (Span(", then "), step)][1:]
            spared = self._answer.spared_bytes
            rest = f"all but {format_bytes(spared)}" if spared else "it"
            blocks.append(paragraph(f"To free {rest}: ", *joined))
        return blocks + finding_blocks(self.findings)

    def _headline(self) -> list[str | Span]:
        size = format_bytes(self.held_bytes, exact=self.exact)
        count = f"{plural(len(self.holders), 'holder')}:" if self.holders else "Nothing holds it."
        target = name(self.target)
        if objects := self._answer.subject.object_bytes:
            count = f"It also holds {format_bytes(objects)} of Python objects. {count}"
        if self._answer.mapped_bytes:
            mapped = f"{format_bytes(self._answer.mapped_bytes)}, which the system pages in and out"
            besides = f", and uses {size} besides" if self.held_bytes else ""
            return [target, f" maps a file of {mapped}{besides}. {count}"]
        if not self._answer.subject.is_buffers:
            return [target, f" is {size} of Python objects. {count}"]
        if self.freed_bytes is None:
            return [target, " uses ", strong(size), f". {count}"]
        freed = format_bytes(self.freed_bytes)
        verb = "Deleting " if self.holders[0].kind == "variable" else "Cutting "
        return [verb, target, " frees ", strong(freed), f" of {size}. {count}"]

    def _rows(self) -> list[list[str]]:
        rows: list[list[str]] = []
        groups = [list(paths) for _, paths in groupby(self.paths, lambda path: path.holder)]
        for paths in groups[:_SHOWN_HOLDERS]:
            for index, path in enumerate(paths[:_SHOWN_PATHS]):
                holder = "" if index else str(path.holder)
                facts = [path.description, format_bytes(path.nbytes, exact=path.exact)]
                facts.append(str(path.site or ""))
                if rows and len(paths) == 1 and path.nbytes == self.held_bytes:
                    same = "buffer" if self._answer.subject.is_buffers else "object"
                    facts = [f"the same {same}{'s' if path.count > 1 else ''}", "", ""]
                rows.append([holder, path.summary, *facts])
            if rest := paths[_SHOWN_PATHS:]:
                nbytes = sum(path.nbytes for path in rest)
                size = format_bytes(nbytes, exact=len(paths) < MOST_PATHS)
                count = sum(path.count for path in rest)
                rows.append(["", "", f"and {count:,} more", size, ""])
        if len(groups) > _SHOWN_HOLDERS:
            rows.append([f"and {len(groups) - _SHOWN_HOLDERS:,} more", "", "", "", ""])
        for path in self.borrowers[:_SHOWN_HOLDERS]:
            rows.append([str(path.holder), path.summary, "borrows it, and holds nothing", "", ""])
        return rows


@dataclass(frozen=True, repr=False)
class Refs(Result):
    """An object's reference count, and each reference that makes it up."""

    target: str
    description: str
    refcount: int
    unexplained: int
    referrers: tuple[Path, ...]
    native_counts: Mapping[str, int]
    history: tuple[CountEvent, ...]
    notes: tuple[str, ...]
    _answer: Referrers = field(compare=False)
    _again: Callable[[], Result] | None = field(compare=False)

    def _source(self) -> Source:
        from tensorscope.browser.protocol import Source
        from tensorscope.browser.views.counters import counters_view

        return Source(counters_view(self._answer), self.notes)

    def _question(self) -> Callable[[], Result] | None:
        return self._again

    def _report(self) -> list[Block]:
        count = strong(plural(self.refcount, "reference"))
        native = self._answer.native_owners
        others = f", and {plural(native, 'more owner')} in native code" if native else ""
        blocks: list[Block] = [
            paragraph(name(self.target), f" ({self.description}) has ", count, f"{others}:")
        ]
        rows = [
            [str(path.holder), path.summary, "inferred" if path.inferred else ""]
            for path in self.referrers[:_SHOWN_REFERRERS]
        ]
        if len(self.referrers) > len(rows):
            rows.append([f"and {len(self.referrers) - len(rows):,} more", "", ""])
        if self.unexplained:
            rows.append(["native", "", f"{self.unexplained:,} that no visible object accounts for"])
        if rows:
            columns = [Column("holder"), Column("reference", "code"), Column("", "muted")]
            blocks.append(Table(columns, rows, header=False))
        if self.native_counts:
            counts = ", ".join(f"{owner} {count:,}" for owner, count in self.native_counts.items())
            blocks.append(paragraph(muted(f"Counts in native code: {counts}")))
        if self.history:
            columns = [Column("count", numeric=True), Column("after"), Column("at", "muted")]
            blocks.append(Table(columns, [_event_row(event) for event in self.history]))
        return blocks


def _event_row(event: CountEvent) -> list[str]:
    place = (
        str(event.site or "") if event.gil_held else f"thread {event.thread:#x}, without the GIL"
    )
    return [f"{event.refcount:,}", event.what, place]
