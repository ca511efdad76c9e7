"""%inplace and %%inplace."""

import argparse
from functools import partial
from typing import Any

from tensorscope.api.cells import cell_writes
from tensorscope.api.looking import inplace
from tensorscope.errors import UsageError
from tensorscope.frontends.ipython.cell_body import CellBody
from tensorscope.frontends.ipython.command import Command, show
from tensorscope.results.base import Result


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
    return cell_writes(CellBody(shell, options.cell), shell.user_ns, partial(show, shell))


COMMANDS = (Command("inplace", _line, code="statement"), Command("inplace", _cell, "cell"))
