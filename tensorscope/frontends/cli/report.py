"""A snapshot as the command line prints it."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path

from tensorscope.api.looking import snapshot
from tensorscope.results.snapshot import Snapshot


def format_report(result: Snapshot, top: int, as_json: bool) -> str:
    if as_json:
        return json.dumps(result.to_dict(), indent=2)
    return str(dataclasses.replace(result, _rows=top))


def write_report(path: str, top: int, as_json: bool) -> None:
    """Runs in a notebook's kernel."""
    Path(path).write_text(format_report(snapshot(), top, as_json), encoding="utf-8")
