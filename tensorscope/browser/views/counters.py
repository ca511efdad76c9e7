"""An object's reference count, and each reference that makes it up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorscope.browser.protocol import Json, site_json
from tensorscope.model.findings import CountEvent, Path

_MOST_REFERRERS = 200
_MOST_EVENTS = 300


def counters_view(
    target: str,
    description: str,
    refcount: int,
    referrers: Sequence[Path],
    unexplained: int = 0,
    native_counts: Mapping[str, int] | None = None,
    history: Sequence[CountEvent] = (),
) -> Json:
    return {
        "kind": "counters",
        "target": target,
        "description": description,
        "refcount": refcount,
        "unexplained": unexplained,
        "referrers": [_referrer(path) for path in referrers[:_MOST_REFERRERS]],
        "omittedReferrers": len(referrers[_MOST_REFERRERS:]),
        "nativeCounts": list((native_counts or {}).items()),
        "history": [_event(event) for event in history[-_MOST_EVENTS:]],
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
