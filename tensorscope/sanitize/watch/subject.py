"""From the object to watch to the bytes that it covers, and what keeps those in place."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tensorscope._native.writes.footprint import Footprint
from tensorscope.adapters.base.stored import type_name
from tensorscope.adapters.base.writes import NotAWrite, Region, Write
from tensorscope.capture.writes.rules import RULES
from tensorscope.errors import UsageError
from tensorscope.model.writes import Undecided

_TABLE = (
    "A table is watched through the arrays that it has now. A statement that gives it new ones, "
    "such as assigning a column, writes to none of them."
)


@dataclass(slots=True)
class Subject:
    on_host: list[Footprint] = field(default_factory=list)
    on_devices: list[Footprint] = field(default_factory=list)
    kept: list[object] = field(default_factory=list)
    anchors: list[Callable[[], object]] = field(default_factory=list)
    counters: list[Callable[[], object]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def subject_of(value: object, label: str) -> Subject:
    subject = Subject()
    try:
        with RULES.unobserved():
            for device, footprint, array in _regions_of(value, subject):
                if footprint.element_bytes:
                    (subject.on_host if device == "cpu" else subject.on_devices).append(footprint)
                    _moor(array, subject)
    except Undecided as undecided:
        raise UsageError(f"{label} cannot be watched: {undecided.reason.text}.") from None
    except NotAWrite:
        raise UsageError(f"{label} cannot be written to in place.") from None
    if not subject.kept:
        raise UsageError(f"{label} has no bytes that could be written to in place.")
    return subject


def _regions_of(value: object, subject: Subject) -> list[Region]:
    target = RULES.target_for(value)
    if target is None:
        raise Undecided(f"{type_name(type(value))} is not a kind of array, tensor or table")
    if not target.data():
        return target.plan(Write("any")).regions
    parts = [RULES.target_for(array) for array in target.data()]
    subject.notes.append(_TABLE)
    if None in parts:
        subject.notes.append("Columns that NumPy does not store are not watched.")
    return [region for part in parts if part for region in part.plan(Write("any")).regions]


def _moor(array: object, subject: Subject) -> None:
    subject.kept.append(array)
    owner = array
    while owner is not None and (moorings := RULES.moorings_of(owner)):
        subject.kept.append(moorings.kept)
        subject.anchors += moorings.anchors
        if owner is array and moorings.counter:
            subject.counters.append(moorings.counter)
        owner = moorings.beneath
