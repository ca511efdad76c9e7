"""Options that the magics and the command line share."""

from __future__ import annotations

import argparse
from typing import NoReturn

from tensorscope.errors import UsageError


class Parser(argparse.ArgumentParser):
    """Raises its complaint as one line, where argparse would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}.")


def positive_integer(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    """For whatever prints a snapshot."""
    parser.add_argument(
        "--top", type=positive_integer, default=20, metavar="N", help="show N holders (default: 20)"
    )
