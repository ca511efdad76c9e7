"""%%guard and %audit."""

import argparse
import ast
import re
from typing import Any

from IPython.display import display

from tensorscope.api.sanitizing import DEFAULT_TIMEOUT, audit_named, guard, require_linux
from tensorscope.capture.scope import parse
from tensorscope.errors import UsageError, unknown_name
from tensorscope.frontends.ipython.cell_body import CellBody
from tensorscope.frontends.ipython.command import Command
from tensorscope.results.base import Result

# The rest of the line is Python, which a shell's rules for splitting would mangle.
_AUDIT_OPTION = re.compile(r"(?:--(cleanup|timeout)[=\s]\s*(\S+)|-o|--return)(?:\s+|$)")


def _guard(shell: Any, options: argparse.Namespace) -> Result:
    """Run the cell, and catch native overruns, uses after free and releases without the GIL.

    Only buffers that are allocated under guard have guard pages, so create or copy the inputs
    inside the cell.
    """
    guarding = guard()
    body = CellBody(shell, options.cell, await_hint="Use `with ts.guard():` around `await`.")
    statements, last_expression = body.split_off_value()
    with guarding as report:
        try:
            exec(statements, shell.user_global_ns, shell.user_ns)
            value = eval(last_expression, shell.user_global_ns, shell.user_ns)
        except BaseException:
            display(report)  # type: ignore[no-untyped-call]
            raise
    if value is not None and body.shows_value:
        display(value)  # type: ignore[no-untyped-call]
    return report


def _audit(shell: Any, options: argparse.Namespace) -> Result:
    """Check that a call balances its references, buffers and cleanup, on its error paths too.

    The arguments are evaluated once. The function then runs many times, in child processes, and
    its effects on files are real. Options go before the call.

    Examples:
      %audit extension.apply(x, callback)
      %audit --cleanup Loader.close --timeout 20 train(data, step)
    """
    require_linux("Auditing")
    source = _take_options(options)
    call = parse(source, "eval").body if source else None
    if not isinstance(call, ast.Call):
        raise UsageError("Give a call, such as `%audit f(x, y)`.")
    function, args, kwargs = _evaluate_parts(shell, call)
    is_unpacked = any(isinstance(argument, ast.Starred) for argument in call.args)
    names = [] if is_unpacked else [ast.unparse(argument) for argument in call.args]
    return audit_named(function, args, kwargs, options.cleanup, options.timeout, names)


def _evaluate_parts(shell: Any, call: ast.Call) -> Any:
    """In the real namespace, which a lambda or a generator among the arguments goes on using."""
    collect = ast.parse(
        "lambda function, /, *args, **kwargs: (function, args, kwargs)", mode="eval"
    )
    source = ast.unparse(ast.Call(collect.body, [call.func, *call.args], call.keywords))
    try:
        return eval(compile(source, "<audit>", "eval"), shell.user_global_ns, shell.user_ns)
    except Exception as error:
        if isinstance(error, NameError) and error.name:
            raise unknown_name(error.name, shell.user_ns) from None
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise UsageError(f"Evaluating the function and its arguments raised {reason}") from None


def _take_options(options: argparse.Namespace) -> str:
    """Returns the rest of the line."""
    source: str = options.call
    options.cleanup = []
    while option := _AUDIT_OPTION.match(source):
        source = source[option.end() :]
        if option[1] == "cleanup":
            options.cleanup += option[2].split(",")
        elif option[1] == "timeout":
            try:
                options.timeout = float(option[2])
            except ValueError:
                raise UsageError(f"--timeout needs seconds, not {option[2]!r}.") from None
        else:
            options.returns = True
    if source.startswith("--"):
        raise UsageError(f"Cannot use {source.split()[0]} here. See `%audit?`.")
    return source


def _audit_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cleanup", metavar="CLASS.METHOD", help="a method that must run once; may be repeated"
    )
    parser.add_argument(
        "--timeout",
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"the limit for the whole audit (default: {DEFAULT_TIMEOUT})",
    )


COMMANDS = (
    Command("guard", _guard, "cell"),
    Command("audit", _audit, add_options=_audit_options, code="call"),
)
