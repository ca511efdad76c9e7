"""An object's reference count, and each reference that makes it up."""

from tensorscope.analysis.refs import Referrers
from tensorscope.browser.protocol import Json, site_json
from tensorscope.model.findings import CountEvent, Path

_MOST_REFERRERS = 200
_MOST_EVENTS = 300


def counters_view(answer: Referrers) -> Json:
    return {
        "kind": "counters",
        "target": answer.target,
        "description": answer.description,
        "refcount": answer.refcount,
        "unexplained": answer.unexplained,
        "referrers": [_referrer(path) for path in answer.referrers[:_MOST_REFERRERS]],
        "omittedReferrers": len(answer.referrers[_MOST_REFERRERS:]),
        "nativeCounts": list(answer.native_counts.items()),
        "history": [_event(event) for event in answer.history[-_MOST_EVENTS:]],
    }


def _referrer(path: Path) -> Json:
    return {
        "name": path.holder.name,
        "kind": path.holder.kind,
        "path": path.summary,
        "through": path.description,
        "inferred": path.inferred,
    }


def _event(event: CountEvent) -> Json:
    return {
        "what": event.what,
        "count": event.refcount,
        "thread": f"{event.thread:#x}",
        "gil": event.gil_held,
        "site": site_json(event.site),
    }
