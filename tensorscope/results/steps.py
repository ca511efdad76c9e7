"""The result of `%%steps`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tensorscope._native.graph.numbers import Numbers
from tensorscope._native.graph.paths import Reach
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.trails import Trails
from tensorscope.model.findings import Holder
from tensorscope.model.graph import HeapGraph
from tensorscope.model.units import format_bytes, plural
from tensorscope.render.document import Block, Column, Table
from tensorscope.results.base import Result

if TYPE_CHECKING:
    from tensorscope.browser.protocol import Json, Source


@dataclass(frozen=True, slots=True)
class Name:
    """A variable that leads to a buffer. `refcount` is its value's."""

    name: str
    description: str
    refcount: int
    held_bytes: int
    freed_bytes: int


@dataclass(frozen=True, slots=True)
class Moment:
    """The cell's variables after a statement, or before the first if there are no `lines`."""

    lines: tuple[int, int] | None  # first and last, counted from 1 in `Steps.source`
    buffer_bytes: int
    buffer_count: int
    names: tuple[Name, ...]
    _trails: Trails = field(compare=False, repr=False)
    _buffers: Numbers = field(compare=False, repr=False)


def moment_of(heap: HeapGraph, lines: tuple[int, int] | None, names: Sequence[str]) -> Moment:
    ledger = Ledger(heap)
    variables = [node for name in names for node in ledger.nodes_of(Holder("variable", name))]
    # Borrowed edges count, or a borrow would vanish from the lesson that is about it.
    reaches = {node: Reach(ledger.graph, [node], 0) for node in variables}
    variables = [node for node in variables if reaches[node].among(ledger.buffers)]
    buffers = Reach(ledger.graph, variables, 0).among(ledger.buffers)
    described = tuple(_name(ledger, node) for node in variables)
    return Moment(lines, ledger.total(buffers), len(buffers), described, Trails(ledger), buffers)


def _name(ledger: Ledger, variable: int) -> Name:
    heap = ledger.heap
    value = ledger.graph.target(ledger.graph.edges(variable)[0])
    return Name(
        name=heap.holders[variable].name,
        description=str(heap.kind(value)),
        refcount=heap.node_refcounts[value],
        held_bytes=ledger.held[variable],
        freed_bytes=ledger.freed[variable],
    )


@dataclass(frozen=True, repr=False)
class Steps(Result):
    """What a cell's variables held, statement by statement."""

    source: str
    steps: tuple[Moment, ...]
    notes: tuple[str, ...]

    def _report(self) -> list[Block]:
        columns = [
            Column("after", "code"),
            Column("buffers", numeric=True),
            Column("size", numeric=True),
            Column("references to each value"),
        ]
        rows = [
            [
                self._statement(step.lines),
                f"{step.buffer_count:,}",
                format_bytes(step.buffer_bytes),
                ", ".join(f"{each.name} {each.refcount:,}" for each in step.names),
            ]
            for step in self.steps
            if step.lines
        ]
        return [Table(columns, rows)] if rows else []

    def _statement(self, lines: tuple[int, int]) -> str:
        first, last = lines
        more = f" … ({plural(last - first + 1, 'line')})" if last > first else ""
        return self.source.split("\n")[first - 1] + more

    def _source(self) -> Source:
        from tensorscope.browser.protocol import Source
        from tensorscope.browser.views.ownership import successive_graphs

        graphs = successive_graphs((step._trails, step._buffers) for step in self.steps)
        steps = [
            {
                "lines": step.lines,
                "names": [_name_json(name) for name in step.names],
                "graph": graph,
            }
            for step, graph in zip(self.steps, graphs, strict=True)
        ]
        view = {"kind": "steps", "source": self.source.expandtabs(4), "steps": steps}
        return Source(view, self.notes)


def _name_json(name: Name) -> Json:
    facts = {"refcount": name.refcount, "frees": name.freed_bytes}
    return {"name": name.name, "description": name.description, **facts}
