"""`tensorscope run`: run a notebook or script, and report on its memory at the end."""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from tensorscope.errors import UsageError
from tensorscope.frontends.cli.import_path import ImportPath
from tensorscope.frontends.cli.report import (
    FAILED,
    add_output_options,
    deliver_and_save,
    require_distinct,
)
from tensorscope.frontends.cli.script import run_module, run_script
from tensorscope.frontends.cli.witness import start_witness
from tensorscope.frontends.options import FuseSetting, add_report_options, add_save_option, size
from tensorscope.model.archive.files import require_file
from tensorscope.results.snapshot import Snapshot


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
    parser.add_argument(
        "--limit",
        type=_limit,
        metavar="SIZE",
        help="raise a MemoryError before this size or, with `on`, before the system's limit",
    )
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="FILE is a module, as for `python -m`"
    )
    # As one argument, or argparse would drop a `--` that is meant for the script.
    parser.add_argument(
        "program",
        nargs=argparse.PARSER,
        metavar="FILE",
        help="a .ipynb file, or a script and its arguments",
    )
    parser.set_defaults(command=_run, parser=parser)


def _limit(text: str) -> FuseSetting:
    return FuseSetting(None if text.lower() == "on" else size(text))


def _run(options: argparse.Namespace) -> int:
    name, *arguments = options.program[1:] if options.program[0] == "--" else options.program
    path = Path(name)
    if options.is_module:
        require_distinct(save=options.save, html=options.html)
        return _run_here(partial(run_module, name, arguments, options.limit), Path.cwd(), options)
    require_file(path)
    if path.suffix.lower() == ".ipynb":
        return _run_notebook(path, arguments, options)
    if path.suffix.lower() not in (".py", ".pyw", ""):
        raise UsageError(f"{path} is neither a notebook (.ipynb) nor a script (.py).")
    require_distinct(path, save=options.save, html=options.html)
    return _run_here(
        partial(run_script, path, arguments, options.limit), path.resolve().parent, options
    )


def _run_notebook(path: Path, arguments: list[str], options: argparse.Namespace) -> int:
    # A notebook takes no arguments, so what follows its name is ours.
    options = options.parser.parse_args([*arguments, "--", str(path)], options)
    if options.is_module or options.program not in ([str(path)], ["--", str(path)]):
        raise UsageError("A notebook takes no arguments.")
    require_distinct(path, save=options.save, html=options.html)

    from tensorscope.frontends.cli.notebook import run_notebook

    return _report(*run_notebook(path, options.limit), options, sys.stdout)


def _run_here(
    run: Callable[[], tuple[Snapshot, bool]], folder: Path, options: argparse.Namespace
) -> int:
    start_witness()
    output = _reserve_stdout(exclusively=options.json)
    import_path = ImportPath(str(folder))
    snapshot, succeeded = run()
    _flush_script_output()
    with import_path.undone():
        return _report(snapshot, succeeded, options, output)


def _report(
    snapshot: Snapshot, succeeded: bool, options: argparse.Namespace, output: TextIO
) -> int:
    status = deliver_and_save(snapshot, options, output)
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
