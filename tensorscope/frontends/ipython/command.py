"""What every magic does alike: options, help, completion, display and errors."""

from __future__ import annotations

import argparse
import inspect
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from IPython.core.magic import no_var_expand
from IPython.display import display

from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope.browser.settings import settings_of, wants_views
from tensorscope.capture.fuse import FUSE
from tensorscope.capture.roots import OWN_FOLDER
from tensorscope.errors import Error, UnsupportedError, UsageError
from tensorscope.frontends.options import Parser
from tensorscope.render.document import printable
from tensorscope.results.base import Result

_LEADING_OPTION = re.compile(r"\s*(-o|--return|--live|-h|--help)(?:\s+|$)")
_TRAILING_OPTION = re.compile(r"\s(--live|--return|--help)\s*$")
# The magics that only look, and so may look again after each cell.
_LIVE = ("%mem", "%why", "%refs", "%inplace", "%track")
# The magics whose results have a view of their own.
_VIEWED = (*_LIVE, "%%steps", "%%watch")


@dataclass(frozen=True, slots=True)
class Command:
    """A magic. The docstring of `run` is its help.

    `run` is given the shell and the parsed options, which include `cell` for a cell magic, and
    returns a result to show, or None.
    """

    name: str
    run: Callable[[Any, argparse.Namespace], object]
    kind: Literal["line", "cell"] = "line"
    add_options: Callable[[argparse.ArgumentParser], object] = lambda parser: None
    # If set, the line is Python: it goes unsplit into the option of this name.
    code: str | None = None
    # Arguments to complete, beside the options.
    words: Sequence[str] = ()

    @property
    def spelling(self) -> str:
        return f"%%{self.name}" if self.kind == "cell" else f"%{self.name}"


def _parser(command: Command) -> Parser:
    parser = Parser(
        prog=command.spelling,
        description=inspect.getdoc(command.run),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,
    )
    vars(parser)["color"] = False  # from 3.14 on, help would have escape codes in it
    if command.code:
        parser.add_argument(command.code, nargs="?", default="")
    command.add_options(parser)
    parser.add_argument(
        "-o", "--return", dest="returns", action="store_true", help="return the result"
    )
    if command.spelling in _LIVE:
        parser.add_argument("--live", action="store_true", help="update the view after each cell")
    parser.add_argument("-h", "--help", action="store_true", help="show this help")
    return parser


def _parse(command: Command, parser: Parser, line: str) -> argparse.Namespace:
    if command.code is None:
        try:
            # Backslashes are kept, for the sake of Windows paths.
            return parser.parse_args(shlex.split(line.replace("\\", "\\\\"), comments=True))
        except ValueError as error:
            raise error if isinstance(error, Error) else UsageError(f"{error}.") from None
    flags = []
    while option := _LEADING_OPTION.match(line):
        flags.append(option[1])
        line = line[option.end() :]
    while option := _TRAILING_OPTION.search(line):
        flags.append(option[1])
        line = line[: option.start()]
    options = parser.parse_args(flags)
    setattr(options, command.code, line.strip())
    return options


def show(shell: Any, result: Result, *, live: bool = False) -> None:
    """As a widget where one can work, and otherwise as the result itself."""
    if live and not wants_views(shell):
        raise UsageError("--live needs a notebook, with TensorscopeDisplay.widgets on.")
    with CollectorPause():
        shown: object = result
        if live or (wants_views(shell) and _has_a_reader(shell)):
            try:
                shown = result.widget(live=live)
            except UnsupportedError as error:
                if live:
                    raise
                _say_once(f"Showing plain HTML. {error}")
        display(shown)  # type: ignore[no-untyped-call]


def _has_a_reader(shell: Any) -> bool:
    """False under nbconvert and papermill, whose pages would fetch a widget's code from a CDN."""
    return bool(shell.get_parent().get("content", {}).get("allow_stdin", True))


@cache
def _say_once(message: str) -> None:
    print(message, file=sys.stderr)


def _start_at_users_code(error: BaseException) -> None:
    """Drop our frames from the traceback, unless it has no others."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code.co_filename.startswith(OWN_FOLDER):
        entry = entry.tb_next
    error.__traceback__ = entry or error.__traceback__


def register(shell: Any, command: Command) -> None:
    parser = _parser(command)
    settings_of(shell)

    def magic(line: str, cell: str | None = None) -> object:
        # Raising would replace the user's stored exception, which may be what they are after.
        try:
            options = _parse(command, parser, line)
            if options.help:
                print(parser.format_help())
                return None
            options.cell = cell
            live, returns = getattr(options, "live", False), options.returns
            options.returns |= live  # so that `%track on --live` has a result to follow
            result = command.run(shell, options)
            if isinstance(result, Result) and command.spelling in _VIEWED:
                if returns:
                    return result.widget(live=True) if live else result
                show(shell, result, live=live)
                return None
        except Error as error:
            print(f"{command.spelling}: {printable(str(error))}", file=sys.stderr)
            return None
        except BaseException as error:
            if command.kind == "cell":  # it was the user's code that ran
                _start_at_users_code(error)
                raise
            if not isinstance(error, KeyboardInterrupt):
                raise
            print(f"{command.spelling}: Interrupted.", file=sys.stderr)
            return None
        finally:
            FUSE.excuse_growth()  # or the line after a command would be stopped for its imports
        if options.returns or result is None:
            return result
        with CollectorPause():
            display(result)  # type: ignore[no-untyped-call]
        return None

    def complete(_shell: Any, event: Any) -> list[str]:
        if command.code and not event.symbol.startswith("-"):
            # IPython offers no Python names on a magic's line unless it is asked for them.
            completer, text = shell.Completer, event.symbol
            return list((completer.attr_matches if "." in text else completer.global_matches)(text))
        return [*command.words, *re.findall(r"--\w[\w-]*", parser.format_help())]

    magic.__name__, magic.__doc__ = command.name, parser.format_help()
    # Expanding {braces} and $names would run the user's code, and mangle a dict in an expression.
    shell.register_magic_function(no_var_expand(magic), command.kind, command.name)
    shell.set_hook("complete_command", complete, str_key=command.spelling)


def unregister(shell: Any, command: Command) -> None:
    shell.magics_manager.magics[command.kind].pop(command.name, None)
    shell.strdispatchers["complete_command"].strs.pop(command.spelling, None)
