"""Which bytes of each buffer a write and its aliases cover, or the lines that a watch saw."""

from tensorscope.analysis.writes.verdict import Answer
from tensorscope.browser.protocol import Json
from tensorscope.model.writes import Lane, Strip, WatchOutcome

_MOST_STRIPS = 6
_MOST_BLOCKERS = 5


def buffer_map_view(answer: Answer) -> Json:
    return {
        "kind": "buffermap",
        "statement": answer.statement,
        "verdict": answer.verdict,
        "reasons": answer.reasons,
        "fix": answer.fix,
        "reusable": answer.could_be_donated,
        "blockers": [path.summary for path in answer.blockers[:_MOST_BLOCKERS]],
        **_strips(answer.strips),
    }


def watch_view(outcome: WatchOutcome, sentences: list[str]) -> Json:
    return {
        "kind": "buffermap",
        "statement": outcome.target.strip("`"),
        "verdict": "written" if outcome.writes else "no write seen",
        "reasons": sentences,
        "fix": None,
        "reusable": False,
        "blockers": [],
        **_strips(outcome.strips),
    }


def _strips(strips: tuple[Strip, ...]) -> Json:
    return {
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
