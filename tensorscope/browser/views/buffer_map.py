"""The verdict on a write, and which bytes of each buffer its aliases cover."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscope.browser.protocol import Json
from tensorscope.model.findings import Path
from tensorscope.model.writes import Lane, Strip

_MOST_STRIPS = 6
_MOST_BLOCKERS = 5


def buffer_map_view(
    statement: str,
    verdict: str,
    reasons: Sequence[str],
    fix: str | None,
    reusable: bool,
    blockers: Sequence[Path],
    strips: Sequence[Strip],
) -> Json:
    return {
        "kind": "buffermap",
        "statement": statement,
        "verdict": verdict,
        "reasons": reasons,
        "fix": fix,
        "reusable": reusable,
        "blockers": [path.summary for path in blockers[:_MOST_BLOCKERS]],
        "strips": [
            {"nbytes": strip.nbytes, "lanes": [_lane(lane) for lane in strip.lanes]}
            for strip in strips[:_MOST_STRIPS]
        ],
        "omittedStrips": len(strips[_MOST_STRIPS:]),
    }


def _lane(lane: Lane) -> Json:
    return {
        "label": lane.label,
        "holder": lane.holder and str(lane.holder),
        "overlap": lane.overlap,
        "ranges": lane.ranges,
        "density": round(lane.density, 3),
    }
