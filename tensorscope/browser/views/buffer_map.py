"""The verdict on a write, and which bytes of each buffer its aliases cover."""

from tensorscope.analysis.writes.verdict import Answer
from tensorscope.browser.protocol import Json
from tensorscope.model.writes import Lane

_MOST_STRIPS = 6
_MOST_BLOCKERS = 5


def buffer_map_view(answer: Answer) -> Json:
    return {
        "kind": "buffermap",
        "statement": answer.statement,
        "verdict": answer.verdict,
        "reasons": answer.reasons,
        "fix": answer.fix,
        "reusable": answer.reusable,
        "blockers": [path.summary for path in answer.blockers[:_MOST_BLOCKERS]],
        "strips": [
            {"nbytes": strip.nbytes, "lanes": [_lane(lane) for lane in strip.lanes]}
            for strip in answer.strips[:_MOST_STRIPS]
        ],
        "omittedStrips": len(answer.strips[_MOST_STRIPS:]),
    }


def _lane(lane: Lane) -> Json:
    return {
        "label": lane.label,
        "holder": lane.holder and str(lane.holder),
        "overlap": lane.overlap,
        "ranges": lane.ranges,
        "density": round(lane.density, 3),
    }
