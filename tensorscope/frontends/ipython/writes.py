"""%inplace and %%inplace."""

from __future__ import annotations

import argparse
from typing import Any

from tensorscope.api.writes import inplace
from tensorscope.capture.cell_writes.observer import Report, observe_cell
from tensorscope.errors import UsageError
from tensorscope.frontends.ipython.cell_body import CellBody
from tensorscope.frontends.ipython.command import Command, show
from tensorscope.results.base import Result
from tensorscope.results.writes import CellWrites


def _line(shell: Any, options: argparse.Namespace) -> Result:
    """Say whether a write is safe, who else sees it, and if it copies. It is not run.

    Examples:
      %inplace x -= mean
      %inplace frame.loc[3, "price"] = 0
      %inplace x                           a write to every element
    """
    if not options.statement:
        raise UsageError("Give a write, such as `x += 1`, or a variable.")
    return inplace(options.statement, namespace=shell.user_ns)


def _cell(shell: Any, options: argparse.Namespace) -> Result:
    """Run the cell once, and show each line's allocations and which could be in place."""
    body = CellBody(shell, options.cell)
    source = "\n" * body.lines_above + body.source

    def show_so_far(report: Report) -> None:
        show(shell, CellWrites(*report))

    return CellWrites(*observe_cell(body.tree, source, shell.user_ns, body.compile, show_so_far))


COMMANDS = (Command("inplace", _line, code="statement"), Command("inplace", _cell, "cell"))
