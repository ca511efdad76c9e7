"""%%steps."""

from __future__ import annotations

import argparse
from typing import Any

from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope.adapters.allocators.ipython import running_cell
from tensorscope.capture.steps import prepare, run
from tensorscope.frontends.ipython.command import Command, show
from tensorscope.results.steps import Step, Steps, step_of


def _steps(shell: Any, options: argparse.Namespace) -> Steps:
    """Run the cell once, and show who holds each buffer after each of its statements.

    Only the variables that the cell mentions are followed, however small. A loop is one statement.
    """
    raw = options.cell.lstrip("\n").rstrip()
    # Blank lines stand for those above, so that tracebacks and sites number lines as the cell does.
    above = 1 + len(options.cell) - len(options.cell.lstrip("\n"))
    body = shell.transform_cell(raw)
    source = "\n" * above + body
    filename = shell.compile.cache(source, running_cell() or 0)
    script = prepare(source, lambda tree, mode: shell.compile(tree, filename, mode))
    # A magic that spans lines is one line of Python, and only the Python's numbers are known.
    shown = raw if raw.count("\n") == body.rstrip().count("\n") else body.rstrip()

    steps: list[Step] = []
    notes: dict[str, None] = {}
    try:
        for statement, heap in run(script, shell.user_ns):
            lines = statement and (statement.first_line - above, statement.last_line - above)
            with CollectorPause():
                steps.append(step_of(heap, lines, script.names))
            notes |= dict.fromkeys(heap.notes)
    except Exception:
        if len(steps) > 1:
            show(shell, Steps(shown, tuple(steps), (*notes, "The next statement raised.")))
        raise
    return Steps(shown, tuple(steps), tuple(notes))


COMMANDS = (Command("steps", _steps, "cell"),)
