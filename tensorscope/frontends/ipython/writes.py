"""%inplace, %%inplace and %%watch."""

import argparse
from functools import partial
from typing import Any

from IPython.display import display

from tensorscope.api.cells import cell_writes
from tensorscope.api.looking import inplace
from tensorscope.api.watching import watch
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
    """Run the cell once, and show what could be in place, and which writes spoil backward().

    torch's operations are followed into functions and modules.
    """
    return cell_writes(CellBody(shell, options.cell), shell.user_ns, partial(show, shell))


def _watch(shell: Any, options: argparse.Namespace) -> Result:
    """Run the cell, and list each line that wrote to an array's bytes, through any alias.

    Examples:
      %%watch x
      %%watch model.head.weight
      %%watch images[0]
    """
    if not options.expression:
        raise UsageError("Give the array to watch, as in `%%watch x`.")
    body = CellBody(shell, options.cell, await_hint="Use `with ts.watch(x):` around `await`.")
    statements, last_expression = body.split_off_value()
    report = None
    try:
        with watch(options.expression, namespace=shell.user_ns) as report:
            exec(statements, shell.user_global_ns, shell.user_ns)
            value = eval(last_expression, shell.user_global_ns, shell.user_ns)
    except BaseException:
        if report is not None:
            show(shell, report)
        raise
    if value is not None and body.shows_value:
        display(value)  # type: ignore[no-untyped-call]
    return report


COMMANDS = (
    Command("inplace", _line, code="statement"),
    Command("inplace", _cell, "cell"),
    Command("watch", _watch, "cell", code="expression"),
)
