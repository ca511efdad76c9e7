"""%%steps."""

from __future__ import annotations

import argparse
from typing import Any

from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope.capture.moments import prepare, run
from tensorscope.frontends.ipython.cell_body import CellBody
from tensorscope.frontends.ipython.command import Command, show
from tensorscope.results.steps import Moment, Steps, moment_of


def _steps(shell: Any, options: argparse.Namespace) -> Steps:
    """Run the cell once, and show who holds each buffer after each of its statements.

    Only the variables that the cell mentions are followed, however small. A loop is one statement.
    """
    body = CellBody(shell, options.cell)
    script = prepare(body.tree, body.compile, shows_value=body.shows_value)
    above = body.lines_above
    written, python = options.cell.rstrip().split("\n")[above - 1 :], body.source.rstrip()
    # A magic that spans lines is one line of Python, and only the Python's numbers are known.
    shown = "\n".join(written) if len(written) == 1 + python.count("\n") else python

    steps: list[Moment] = []
    notes: dict[str, None] = {}
    try:
        for statement, heap in run(script, shell.user_ns):
            lines = statement and (statement.first_line - above, statement.last_line - above)
            with CollectorPause():
                steps.append(moment_of(heap, lines, script.names))
            notes |= dict.fromkeys(heap.notes)
    except Exception:
        if len(steps) > 1:
            show(shell, Steps(shown, tuple(steps), (*notes, "The next statement raised.")))
        raise
    return Steps(shown, tuple(steps), tuple(notes))


COMMANDS = (Command("steps", _steps, "cell"),)
