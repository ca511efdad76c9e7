"""The `tensorscope` command."""

import sys
from collections.abc import Sequence

from tensorscope.errors import Error
from tensorscope.frontends.cli import attach, diff, last, run, show
from tensorscope.frontends.options import Parser
from tensorscope.render.document import printable

BAD_USAGE = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="tensorscope", description="See where tensor memory is, and who holds it.")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in (run, attach, show, diff, last):
        command.add_command(commands)
    try:
        options = parser.parse_args(arguments)
        status: int = options.command(options)
    except Error as error:
        print(f"tensorscope: {printable(str(error))}", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        print("tensorscope: Interrupted.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # The reader, `head` perhaps, has seen enough.
        return PIPE_CLOSED
    return status
