"""The verbs behind the cell magics that run a cell and observe it."""

import ast
from collections.abc import Callable
from types import CodeType
from typing import Any, Protocol

from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope.analysis.moments import Moment, moment_of
from tensorscope.capture.cell_writes.observer import observe_cell
from tensorscope.capture.moments import prepare, run
from tensorscope.results.base import Result
from tensorscope.results.steps import Steps
from tensorscope.results.writes import CellWrites


class Cell(Protocol):
    """The code under a cell magic."""

    tree: ast.Module
    source: str  # as Python
    written: str  # as the user sees it, line for line
    lines_above: int
    shows_value: bool

    def compile(self, tree: ast.AST, mode: str) -> CodeType: ...


def cell_writes(
    cell: Cell, namespace: dict[str, Any], on_error: Callable[[Result], None]
) -> CellWrites:
    """If the cell raises, `on_error` gets what was seen until then."""
    source = "\n" * cell.lines_above + cell.source
    report = observe_cell(
        cell.tree, source, namespace, cell.compile, lambda seen: on_error(CellWrites(*seen))
    )
    return CellWrites(*report)


def steps(cell: Cell, namespace: dict[str, Any], on_error: Callable[[Result], None]) -> Steps:
    script, above = prepare(cell.tree, cell.compile, shows_value=cell.shows_value), cell.lines_above
    moments: list[Moment] = []
    notes: dict[str, None] = {}
    try:
        for statement, heap in run(script, namespace):
            lines = statement and (statement.first_line - above, statement.last_line - above)
            with CollectorPause():
                moments.append(moment_of(heap, lines, script.names))
            notes |= dict.fromkeys(heap.notes)
    except Exception:
        if len(moments) > 1:
            on_error(Steps(cell.written, tuple(moments), (*notes, "The next statement raised.")))
        raise
    return Steps(cell.written, tuple(moments), tuple(notes))
