"""The answers of `why` and `refs`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from tensorscope._native.graph import weights
from tensorscope.analysis import why as analysis
from tensorscope.analysis.findings import Suspect
from tensorscope.analysis.trails import Trails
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
from tensorscope.results import requery
from tensorscope.results.base import Result

if TYPE_CHECKING:
    from tensorscope.browser.protocol import Source

_SHOWN_PATHS = 4  # for each holder
_SHOWN_HOLDERS = 20
_SHOWN_REFERRERS = 30


class Focus(NamedTuple):
    """Where an answer lies in its snapshot, for a view to draw."""

    trails: Trails
    node: int
    subject: Sequence[int]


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
    _advice: tuple[str, ...]
    _spared_bytes: int  # what is left after the fix and the advice
    _object_bytes: int
    _mapped_bytes: int
    _memory: str  # what `held_bytes` counts
    _focus: Focus = field(compare=False)
    _expression: str | None = None  # what was evaluated, if anything

    def _source(self) -> Source:
        from tensorscope.browser.explorer import Explorer
        from tensorscope.browser.protocol import Source
        from tensorscope.browser.views.graph import graph_view

        trails, node, subject = self._focus
        view = graph_view(trails, self.target, node, subject, self.findings)
        return Source(view, self.notes, Explorer(trails, (), requery.verdict_view))

    def _question(self) -> Callable[[], Result] | None:
        return partial(requery.ask, "why", self._expression) if self._expression else None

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
        steps = [*map(code, (self.fix or "").splitlines()), *map(Span, self._advice)]
        if steps:
            joined = [part for step in steps for part in (Span(", then "), step)][1:]
            rest = f"all but {format_bytes(self._spared_bytes)}" if self._spared_bytes else "it"
            blocks.append(paragraph(f"To free {rest}: ", *joined))
        return blocks + finding_blocks(self.findings)

    def _headline(self) -> list[str | Span]:
        size = format_bytes(self.held_bytes, exact=self.exact)
        count = f"{plural(len(self.holders), 'holder')}:" if self.holders else "Nothing holds it."
        target = name(self.target)
        if self._object_bytes:
            count = f"It also holds {format_bytes(self._object_bytes)} of Python objects. {count}"
        if self._mapped_bytes:
            mapped = f"{format_bytes(self._mapped_bytes)}, which the system pages in and out"
            besides = f", and uses {size} besides" if self.held_bytes else ""
            return [target, f" maps a file of {mapped}{besides}. {count}"]
        if self._memory == "objects":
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
                    same = "object" if self._memory == "objects" else "buffer"
                    facts = [f"the same {same}{'s' if path.count > 1 else ''}", "", ""]
                rows.append([holder, path.summary, *facts])
            if rest := paths[_SHOWN_PATHS:]:
                nbytes = sum(path.nbytes for path in rest)
                size = format_bytes(nbytes, exact=len(paths) < analysis.MOST_PATHS)
                count = sum(path.count for path in rest)
                rows.append(["", "", f"and {count:,} more", size, ""])
        if len(groups) > _SHOWN_HOLDERS:
            rows.append([f"and {len(groups) - _SHOWN_HOLDERS:,} more", "", "", "", ""])
        for path in self.borrowers[:_SHOWN_HOLDERS]:
            rows.append([str(path.holder), path.summary, "borrows it, and holds nothing", "", ""])
        return rows


def explain(
    trails: Trails,
    suspects: Sequence[Suspect],
    target: str,
    node: int,
    variable: int | None,
    subject: analysis.Subject | None = None,
) -> Why:
    """`variable` is the holder that names the node, if the question was about a name."""
    ledger = trails.ledger
    subject = subject or analysis.subject_of(ledger, node)
    holders = sorted(ledger.holders_of(subject.nodes), key=lambda holder: holder != variable)
    cuts, spared_bytes = analysis.worth_cutting(ledger, subject.nodes, node)
    steps, advice = analysis.letting_go(ledger, sorted(cuts, key=lambda cut: cut != variable))
    buffers = set(subject.nodes) if suspects else set()
    memory = "buffers" if subject.is_buffers else "objects"
    return Why(
        target=target,
        held_bytes=subject.nbytes,
        freed_bytes=None if variable is None else ledger.freed[variable],
        exact=ledger.are_exact(subject.nodes),
        holders=ledger.named(holders),
        paths=tuple(analysis.paths_to(trails, subject, holders)),
        borrowers=tuple(analysis.borrowed_paths(trails, subject, holders)),
        fix="\n".join(steps) or None,
        findings=tuple(each.finding for each in suspects if not buffers.isdisjoint(each.buffers)),
        notes=ledger.heap.notes,
        _advice=tuple(advice),
        _spared_bytes=spared_bytes,
        _object_bytes=subject.object_bytes,
        _mapped_bytes=weights.total(ledger.mapped_sizes, subject.nodes),
        _memory=memory,
        _focus=Focus(trails, node, subject.nodes),
    )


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
    _focus: Focus = field(compare=False)
    _expression: str | None = None

    def _source(self) -> Source:
        from tensorscope.browser.protocol import Source
        from tensorscope.browser.views.counters import counters_view

        view = counters_view(
            self.target,
            self.description,
            self.refcount,
            self.referrers,
            self.unexplained,
            self.native_counts,
            self.history,
        )
        return Source(view, self.notes)

    def _question(self) -> Callable[[], Result] | None:
        return partial(requery.ask, "refs", self._expression) if self._expression else None

    def _report(self) -> list[Block]:
        count = strong(plural(self.refcount, "reference"))
        # A tensor's owners in C++ share one Python reference, or before torch 2.10 take none.
        surplus = (
            len(self.referrers) + self.unexplained - self.refcount if self.native_counts else 0
        )
        others = f", and {plural(surplus, 'more owner')} in native code" if surplus > 0 else ""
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
