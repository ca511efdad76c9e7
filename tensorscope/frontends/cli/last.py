"""`tensorscope last`: what the newest process that died was doing."""

import argparse
import sys
from typing import Any

from tensorscope.api.limiting import last
from tensorscope.frontends.cli.report import DONE, print_result


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "last",
        help="say what a process was doing when it died",
        description="Read the record of the newest process that died while it was tracked, "
        "limited, or run by `tensorscope run`.",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(command=_last)


def _last(options: argparse.Namespace) -> int:
    print_result(last(), options, sys.stdout)
    return DONE
