"""What keeps growing over a series of snapshots."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

from tensorscope.analysis.diff import Growth, growth_between, live_bytes
from tensorscope.analysis.ledger import Ledger
from tensorscope.model.units import format_bytes


class Trend:
    """Each `Growth` has a finding of kind "leak", with the bytes for one run."""

    def __init__(self, series: Sequence[Ledger]) -> None:
        steps = [growth_between(*pair) for pair in pairwise(series)]
        places = [place for place in steps[-1] if all(place in step for step in steps)]
        self._steady = [_steady([step[place] for step in steps]) for place in places]

        # The rest is summed by run: a chain grows at a new path every time, and some leaks skip.
        self._gains: list[int] = []
        self._latest: Growth | None = None
        for step, (earlier, later) in zip(steps, pairwise(series), strict=True):
            buffers = {place: growth for place, growth in step.items() if growth.count}
            rest = [buffers[p] for p in buffers if p not in places and not buffers[p].bounded]
            known = _total(buffers.values()) - _total(rest)
            self._gains.append(min(_total(rest), live_bytes(later) - live_bytes(earlier) - known))
            if self._gains[-1] > 0:
                self._latest = rest[0]

    def leaks(self) -> list[Growth]:
        """Largest first."""
        found = [growth for growth in self._steady if not growth.bounded]
        if self._latest is not None and self._rest_recurs():
            nbytes = sum(self._gains) // len(self._gains)
            found.append(_as_leak(self._latest, nbytes, self._describe_rest(self._latest)))
        return sorted(found, key=lambda growth: -growth.finding.nbytes)

    def notes(self) -> list[str]:
        """On the growth that is no leak, or not clearly one."""
        filling = (growth for growth in self._steady if growth.bounded)
        notes = [f"`{growth.where}` is still filling, but has a limit." for growth in filling]
        if self._latest is not None and sum(self._gains) > 0 and not self._rest_recurs():
            notes.append(f"{self._describe_rest(self._latest)} More runs would show if it goes on.")
        return notes

    def _rest_recurs(self) -> bool:
        """Whether it grew at least twice, never shrank, and never paused for two runs."""
        has_paused = any(first == second == 0 for first, second in pairwise(self._gains))
        return min(self._gains) >= 0 and sum(map(bool, self._gains)) > 1 and not has_paused

    def _describe_rest(self, latest: Growth) -> str:
        size = format_bytes(sum(self._gains))
        runs = f"{sum(gain > 0 for gain in self._gains)} of {len(self._gains)} runs"
        return f"Buffers grew by {size} on {runs}, last at `{latest.where}`."


def _steady(history: Sequence[Growth]) -> Growth:
    last, nbytes = history[-1], median_low(each.finding.nbytes for each in history)
    what = "" if last.count else " of Python objects"
    message = f"`{last.where}` grows by {format_bytes(nbytes)}{what} on every run."
    if last.is_children:
        message = f"Every run adds {format_bytes(nbytes)} to {last.where}."
    return _as_leak(last, nbytes, message)


def _as_leak(growth: Growth, nbytes: int, message: str) -> Growth:
    finding = replace(growth.finding, kind="leak", message=message + growth.advice, nbytes=nbytes)
    return replace(growth, finding=finding)


def _total(growth: Iterable[Growth]) -> int:
    return sum(each.finding.nbytes for each in growth)
