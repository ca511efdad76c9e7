"""The tracker's notion of the user's code, which guards and audits share."""

from __future__ import annotations

from functools import lru_cache

from tensorscope.adapters.allocators.protocol import Frame
from tensorscope.capture.tracking import TRACKER
from tensorscope.capture.tracking.sites import library_markers as library_markers
from tensorscope.model.findings import Site

__all__ = ["is_users", "library_markers", "site_at"]


@lru_cache(maxsize=1024)
def is_users(file: str) -> bool:
    return not any(marker in file for marker in library_markers())


def site_at(file: str, line: int, function: str) -> Site | None:
    return TRACKER.sites.site_of_stack([Frame(file, line, function)]) if file else None
