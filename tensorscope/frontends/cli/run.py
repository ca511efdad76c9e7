"""`tensorscope run`: run a notebook or script, and report on its memory at the end."""

from __future__ import annotations

import argparse
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from tensorscope.errors import UsageError
from tensorscope.frontends.cli.report import format_report
from tensorscope.frontends.cli.script import run_script
from tensorscope.frontends.options import add_report_options


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "run",
        help="run a notebook or script, then report on its memory",
        description="Run a notebook in a new kernel, or a script, then report on its memory. "
        "The report also comes if the program raises. Options go before a script's name.",
    )
    add_report_options(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("file", type=Path, metavar="FILE", help="a .ipynb or .py file")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    parser.set_defaults(command=_run, parser=parser)


def _run(options: argparse.Namespace) -> int:
    path: Path = options.file
    suffix = path.suffix.lower()
    if not path.is_file():
        raise UsageError(f"{path} is a folder." if path.is_dir() else f"There is no file {path}.")
    if suffix == ".ipynb":
        from tensorscope.frontends.cli.notebook import run_notebook

        # A notebook takes no arguments, so what follows its name is ours.
        options = options.parser.parse_args([*options.arguments, "--", str(path)], options)
        if options.arguments:
            raise UsageError("A notebook takes no arguments.")
        report, succeeded = run_notebook(path, options.top, options.json)
    elif suffix == ".py":
        with redirect_stdout(sys.stderr) if options.json else nullcontext():
            snapshot, succeeded = run_script(path, options.arguments)
        report = format_report(snapshot, options.top, options.json)
    else:
        raise UsageError(f"{path} is neither a notebook (.ipynb) nor a script (.py).")
    print(report)
    return 0 if succeeded else 1
