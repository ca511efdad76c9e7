"""`tensorscope diff`: what grew between two saved snapshots."""

import argparse
import sys
from pathlib import Path
from typing import Any

from tensorscope.api.remote import load
from tensorscope.frontends.cli.report import add_output_options, deliver, require_distinct


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "diff",
        help="show what grew between two saved snapshots",
        description="Show what grew between two saved snapshots, by holder and path. "
        "They may come from different runs or machines.",
    )
    parser.add_argument("earlier", type=Path, metavar="EARLIER")
    parser.add_argument("later", type=Path, metavar="LATER")
    add_output_options(parser)
    parser.set_defaults(command=_diff)


def _diff(options: argparse.Namespace) -> int:
    require_distinct(options.earlier, options.later, html=options.html)
    earlier, later = load(options.earlier), load(options.later)
    return deliver(later.diff(earlier), options, sys.stdout)
