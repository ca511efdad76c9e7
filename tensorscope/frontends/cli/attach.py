"""`tensorscope attach`: report on a Python process that is running."""

import argparse
import sys
from typing import Any

from tensorscope.api.remote import DEFAULT_TIMEOUT, attach
from tensorscope.frontends.cli.report import add_output_options, deliver_and_save, require_distinct
from tensorscope.frontends.options import add_report_options, add_save_option, positive_integer


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "attach",
        help="report on a running Python process",
        description="Take a snapshot of another Python process of yours, which then goes on. "
        "tensorscope must be installed for its Python.",
    )
    parser.add_argument("pid", type=positive_integer, metavar="PID")
    parser.add_argument(
        "--timeout",
        type=positive_integer,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"how long to wait for it (default: {DEFAULT_TIMEOUT})",
    )
    add_report_options(parser)
    add_save_option(parser)
    add_output_options(parser)
    parser.set_defaults(command=_attach)


def _attach(options: argparse.Namespace) -> int:
    require_distinct(save=options.save, html=options.html)
    return deliver_and_save(attach(options.pid, timeout=options.timeout), options, sys.stdout)
