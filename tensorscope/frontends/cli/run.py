"""`tensorscope run`: run a notebook or script, and report on its memory at the end."""

from __future__ import annotations

import argparse
import dataclasses
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from tensorscope.errors import UsageError
from tensorscope.frontends.cli.report import FAILED, add_output_options, deliver, require_distinct
from tensorscope.frontends.cli.script import run_script
from tensorscope.frontends.options import add_report_options, add_save_option
from tensorscope.model.archive.files import require_file


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a notebook or script, then report on its memory",
        description="Run a notebook in a new kernel, or a script, then report on its memory. "
        "The report also comes if the program raises. Options go before a script's name.",
    )
    add_report_options(parser)
    add_save_option(parser)
    add_output_options(parser)
    # As one argument, or argparse would drop a `--` that is meant for the script.
    parser.add_argument(
        "program",
        nargs=argparse.PARSER,
        metavar="FILE",
        help="a .ipynb file, or a .py file and its arguments",
    )
    parser.set_defaults(command=_run, parser=parser)


def _run(options: argparse.Namespace) -> int:
    name, *arguments = options.program[1:] if options.program[0] == "--" else options.program
    path = Path(name)
    require_file(path)
    if path.suffix.lower() not in (".ipynb", ".py"):
        raise UsageError(f"{path} is neither a notebook (.ipynb) nor a script (.py).")
    is_notebook = path.suffix.lower() == ".ipynb"
    if is_notebook:
        # A notebook takes no arguments, so what follows its name is ours.
        options = options.parser.parse_args([*arguments, "--", name], options)
        if options.program not in ([name], ["--", name]):
            raise UsageError("A notebook takes no arguments.")
    require_distinct(path, save=options.save, html=options.html)

    if is_notebook:
        from tensorscope.frontends.cli.notebook import run_notebook

        output = sys.stdout
        snapshot, succeeded = run_notebook(path)
    else:
        output = _reserve_stdout(exclusively=options.json)
        snapshot, succeeded = run_script(path, arguments)
        _flush_script_output()

    # Neither a full disk nor a closed pipe should cost the other form of a long run's result.
    try:
        if options.save:
            snapshot.save(options.save)
    finally:
        status = deliver(dataclasses.replace(snapshot, _rows=options.top), options, output)
    return status if succeeded else FAILED


def _reserve_stdout(*, exclusively: bool) -> TextIO:
    """A stream for the report, whatever the script does to `sys.stdout`.

    With `exclusively`, what the script, its C code and its children print goes to standard error.
    """
    stream = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding)
    if exclusively:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return stream


def _flush_script_output() -> None:
    for stream in filter(None, (sys.stdout, sys.__stdout__)):
        with suppress(Exception):  # it may be closed, or be anything with a `write`
            stream.flush()
