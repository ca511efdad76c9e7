"""Guards and audits name lines as the tracker does."""

from __future__ import annotations

from tensorscope.adapters.base.allocator import Frame
from tensorscope.capture.tracking import TRACKER
from tensorscope.model.findings import Site


def site_at(file: str, line: int, function: str) -> Site | None:
    return TRACKER.sites.site_of_stack([Frame(file, line, function)]) if file else None
