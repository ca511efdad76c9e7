"""Finds the reference counts and buffers that move the same way on every call."""

from __future__ import annotations

import gc
import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from tensorscope._native.linux.guard import faults
from tensorscope._native.tensor import introspect
from tensorscope.adapters.base.boundary import Boundary
from tensorscope.adapters.base.stored import is_instance, type_name
from tensorscope.adapters.registry import loaded_libraries
from tensorscope.model.units import format_bytes, plural
from tensorscope.sanitize.audit.call import PADDING, Call, Replays, named_values
from tensorscope.sanitize.audit.messages import Symptom
from tensorscope.tensor import RefCounted, Tensor

REPEATS = 16  # more than NumPy's cache of small blocks can absorb
_MOST_REACHED = 200_000


class Gauge(NamedTuple):
    label: str
    part: str = ""  # of a value, for a count that is not Python's


_BUFFERS = Gauge("", "buffers")


class Balance:
    def __init__(self, audited: Call, replays: Replays, boundary: Boundary) -> None:
        self._audited, self._replays, self._boundary = audited, replays, boundary
        self._labels, self._values = list(audited.watched), list(audited.watched.values())
        for value in self._values:
            faults.add_references(value, PADDING)

    def drift(self, call: Callable[[], bool]) -> list[Symptom]:
        """`call` returns whether it took the path under test. Balanced code is called only once."""
        changes = self._changes(call)
        series = {gauge: [change] for gauge, change in changes.items()}
        if not series:
            return []
        earlier = self._holdings()
        for _ in range(REPEATS):
            changes = self._changes(call)
            series = {
                gauge: [*history, changes[gauge]]
                for gauge, history in series.items()
                if changes.get(gauge, 0) * history[0] > 0
            }
            if not series:
                return []
        callers, own = (
            now.since(then) for now, then in zip(self._holdings(), earlier, strict=True)
        )
        judged = (
            self._judge(gauge, history[1:], callers, own) for gauge, history in series.items()
        )
        return [symptom for symptom in judged if symptom]

    def _changes(self, call: Callable[[], bool]) -> dict[Gauge, int]:
        before = self._read()
        if not call():
            return {}
        changes = {gauge: value - before.get(gauge, 0) for gauge, value in self._read().items()}
        return {gauge: change for gauge, change in changes.items() if change}

    def _read(self) -> dict[Gauge, int]:
        gc.collect()
        counts = faults.reference_counts(self._values)
        readings = dict(zip(map(Gauge, self._labels), counts, strict=True))
        for label, issued in self._replays.issued.items():
            # Each is also held by that list, and by the loop that counts.
            readings[Gauge(label)] = sum(n - PADDING - 2 for n in faults.reference_counts(issued))
        for label, value in zip(self._labels, self._values, strict=True):
            native = _native_counts(value, self._boundary)
            readings |= {Gauge(label, part): count for part, count in native.items()}
        readings[_BUFFERS] = faults.live_bytes()
        return readings

    def _holdings(self) -> tuple[_Holdings, _Holdings]:
        """Of the caller's objects, and of those together with the function's."""
        given = [value for _, value in self._audited.given]
        return _Holdings.of(given), _Holdings.of([*given, self._audited.function])

    def _judge(
        self, gauge: Gauge, history: list[int], callers: _Holdings, own: _Holdings
    ) -> Symptom | None:
        """Storing something where the caller asked for it is no leak."""
        change = statistics.median_low(history)
        if gauge == _BUFFERS:
            if change < 0 or callers.objects >= REPEATS:
                return None
            advice = _FIND_HOLDER if own.objects >= REPEATS else "Free them on this path."
            predicate = f"leaks {format_bytes(change)} of buffers per call"
            return Symptom("leaked-buffer", "buffers", predicate, advice, change, change)

        value = self._audited.watched.get(gauge.label)
        if gauge.part:
            is_callers, is_own = callers.objects >= REPEATS, own.objects >= REPEATS
        else:
            is_callers, is_own = (
                each.references[id(value)] == sum(history) for each in (callers, own)
            )
        if is_callers or (is_own and change < 0):
            return None
        about = f"{f'the {gauge.part} of ' * bool(gauge.part)}`{gauge.label}`"
        amount = (
            f"{plural(abs(change), 'reference')} to {about} ({type_name(type(value))}) per call"
        )
        if change > 0:
            advice = _FIND_HOLDER if is_own else "Release the reference or the export on this path."
            return Symptom(
                "leaked-reference", about, f"leaks {amount}", advice, change, _size(value)
            )
        advice = "Take a reference as soon as it is stored, and release only what was taken."
        predicate = f"releases {amount} that it does not own"
        return Symptom("over-release", about, predicate, advice, -change, _size(value))


_FIND_HOLDER = "A Python object that it uses is growing; `ts.leaks` says which."


class _Holdings(NamedTuple):
    """What some objects hold, directly or not, by references that the collector can see."""

    references: Counter[int]  # by the target's address
    objects: int

    @classmethod
    def of(cls, roots: Iterable[object]) -> _Holdings:
        references: Counter[int] = Counter()
        reached = {id(root): root for root in roots}
        queue = list(reached.values())
        for holder in queue:
            if is_instance(holder, ModuleType) or is_instance(holder, type):
                continue
            # A function would lead to all of its module.
            is_function = type(holder) is FunctionType
            named = [value for _, value in named_values(holder)]
            for target in named if is_function else gc.get_referents(holder):
                references[id(target)] += 1
                if id(target) not in reached and len(reached) < _MOST_REACHED:
                    reached[id(target)] = target
                    queue.append(target)
        return cls(references, len(reached))

    def since(self, earlier: _Holdings) -> _Holdings:
        references = self.references.copy()
        references.subtract(earlier.references)
        return _Holdings(references, self.objects - earlier.objects)


def _native_counts(value: Any, boundary: Boundary) -> dict[str, int]:
    """The counts that a value keeps beside Python's, by what they count."""
    if type(value) is Tensor:
        buffer = introspect.handle_facts(value).buffer
        return {} if buffer is None else {"buffer": buffer.refcount}
    if is_instance(value, RefCounted):
        return {"own count": value.refcount}
    counts: dict[str, int] = {}
    for library in loaded_libraries():
        with boundary.around(library):
            counts |= {
                f"C++ {name}": n for name, n in library.allocator.owner_counts(value).items()
            }
    return counts


def _size(value: Any) -> int:
    try:
        return int(getattr(value, "nbytes", None) or memoryview(value).nbytes)
    except Exception:
        return 0
