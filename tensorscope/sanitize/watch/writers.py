"""From a watcher's records to the lines that wrote, and the bytes that each of them covered."""

from __future__ import annotations

import linecache
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tensorscope._native.watch.contents import Contents
from tensorscope._native.watch.lines import Record, merged
from tensorscope._native.writes.footprint import Footprint
from tensorscope.capture.tracking.tracker import site_at
from tensorscope.model.findings import Holder, Site
from tensorscope.model.writes import Lane, Strip, WatchedWrite

if TYPE_CHECKING:
    from tensorscope._native.watch.lines import Place

_MOST_LANES, _MOST_RANGES, _MOST_STRIPS = 24, 256, 64
_WAITS = re.compile(r"\b(accept|acquire|join|poll|select|sleep|wait|result|input)\(")
_WAITING_FILES = ("threading.py", "selectors.py", "queue.py")


@dataclass(slots=True)
class Writer:
    write: WatchedWrite
    ranges: list[tuple[int, int]] = field(default_factory=list)


def site_of(place: Place) -> Site:
    file, line, code, _, _ = place
    function = None if code is None or code.co_name == "<module>" else code.co_qualname
    return replace(site_at(file, line, "") or Site(), function=function)


def writers_of(records: dict[Any, Record]) -> list[Writer]:
    votes: Counter[Place] = Counter()
    proven = {place for how, place, _ in records if how == "fault"}
    for (how, place, _), record in records.items():
        votes[place] += record.times * (1 if how == "switch" else 1000)
    writers: dict[Site, Writer] = {}
    for (how, place, others), record in records.items():
        rivals = [each for each in others if each[4] and not _is_waiting(each)]
        if how == "switch" or (how == "line" and _is_waiting(place)):
            suspects = [*([] if _is_waiting(place) else [place]), *rivals] or [place]
            place = max(suspects, key=lambda each: (each in proven, votes[each]))
            rivals = [each for each in suspects if each != place]
        # A long write reaches a compared page just before the first one that faults.
        is_counted = how == "switch" and place in proven
        site = site_of(place)
        writer = writers.setdefault(site, Writer(WatchedWrite(site, 0, _inside(place))))
        # A line that is known to write is no longer in doubt.
        doubts = [] if place in proven else map(site_of, rivals)
        writer.ranges += record.ranges
        writer.write = replace(
            writer.write,
            times=writer.write.times + (0 if is_counted else record.times),
            native_function=writer.write.native_function or _native_function(record),
            rivals=tuple({each: None for each in (*writer.write.rivals, *doubts) if each != site}),
        )
    return list(writers.values())


def _is_waiting(place: Place) -> bool:
    _, _, code, line, _ = place
    if code is None or code.co_filename.endswith(_WAITING_FILES):
        return True
    return bool(_WAITS.search(linecache.getline(code.co_filename, line)))


def _inside(place: Place) -> Site | None:
    file, _, code, line, _ = place
    return None if code is None or code.co_filename == file else Site(code.co_filename, None, line)


def _native_function(record: Record) -> str | None:
    if not record.instruction:
        return None
    from tensorscope.sanitize.watch.pages import native_function_at

    return native_function_at(record.instruction)


def strips_of(
    label: str,
    footprints: list[Footprint],
    spans: list[tuple[int, int]],
    contents: Contents,
    writers: list[Writer],
) -> tuple[Strip, ...]:
    """One for each span of the target, with the writes first and the target last."""
    strips = []
    for low, high in spans[:_MOST_STRIPS]:
        lanes, everything = [], []
        for writer in writers[:_MOST_LANES]:
            ranges = merged((a, min(b, high)) for a, b in writer.ranges if low <= a < high)
            everything += ranges
            if ranges:
                lanes.append(_lane(str(writer.write.site), ranges, low, contents))
        own = [each for each in footprints if low <= each.low < high]
        ranges = merged(span for each in own for span in each.ranges(_MOST_RANGES)[0])
        written = sum(contents.bytes_within(*each) for each in merged(everything))
        target = _lane(label.strip("`"), ranges, low, contents)
        lanes.append(replace(target, holder=Holder("variable", target.label), overlap=written))
        strips.append(Strip(high - low, tuple(lanes)))
    return tuple(strips)


def _lane(label: str, ranges: list[tuple[int, int]], low: int, contents: Contents) -> Lane:
    nbytes, gap = sum(contents.bytes_within(*each) for each in ranges), 8
    while len(ranges) > _MOST_RANGES:
        ranges, gap = merged(ranges, gap), gap * 4
    density = nbytes / sum(end - start for start, end in ranges)
    return Lane(label, None, nbytes, tuple((a - low, b - low) for a, b in ranges), density)
