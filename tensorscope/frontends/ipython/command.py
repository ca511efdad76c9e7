"""What every magic does alike: options, help, completion, display and errors."""

from __future__ import annotations

import argparse
import inspect
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from IPython.core.error import TryNext
from IPython.core.magic import no_var_expand
from IPython.display import display

from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope.errors import Error, UsageError
from tensorscope.frontends.options import Parser
from tensorscope.render.document import printable

_LEADING_OPTION = re.compile(r"\s*(-o|--return|-h|--help)(?:\s+|$)")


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
    if command.code:
        parser.add_argument(command.code, nargs="?", default="")
    command.add_options(parser)
    parser.add_argument(
        "-o", "--return", dest="returns", action="store_true", help="return the result"
    )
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
    options = parser.parse_args(flags)
    setattr(options, command.code, line.strip())
    return options


def register(shell: Any, command: Command) -> None:
    parser = _parser(command)

    def magic(line: str, cell: str | None = None) -> object:
        # Raising would replace the user's stored exception, which may be what they are after.
        try:
            options = _parse(command, parser, line)
            if options.help:
                print(parser.format_help())
                return None
            options.cell = cell
            result = command.run(shell, options)
        except Error as error:
            print(f"{command.spelling}: {printable(str(error))}", file=sys.stderr)
            return None
        except KeyboardInterrupt:
            if command.kind == "cell":  # it was the user's code that ran
                raise
            print(f"{command.spelling}: Interrupted.", file=sys.stderr)
            return None
        if options.returns or result is None:
            return result
        with CollectorPause():
            display(result)  # type: ignore[no-untyped-call]
        return None

    def complete(_shell: Any, event: Any) -> list[str]:
        if command.code and not event.symbol.startswith("-"):
            raise TryNext  # IPython completes Python better
        return [*command.words, *re.findall(r"--\w[\w-]*", parser.format_help())]

    magic.__name__, magic.__doc__ = command.name, parser.format_help()
    # Expanding {braces} and $names would run the user's code, and mangle a dict in an expression.
    shell.register_magic_function(no_var_expand(magic), command.kind, command.name)
    shell.set_hook("complete_command", complete, str_key=command.spelling)


def unregister(shell: Any, command: Command) -> None:
    shell.magics_manager.magics[command.kind].pop(command.name, None)
    shell.strdispatchers["complete_command"].strs.pop(command.spelling, None)
