"""The results of guarding a block and of auditing a call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorscope.model.findings import Finding
from tensorscope.model.units import plural
from tensorscope.render.document import Block, Break, muted, name, paragraph, strong
from tensorscope.render.findings import prose
from tensorscope.results.base import Result, plain_fields
from tensorscope.sanitize.outcomes import GuardOutcome

_SHOWN = 20
_BLIND_SPOTS = (
    "Not seen: buffers older than the block or from other allocators, an overrun that stays inside"
    " a view's base, and a reference dropped without the GIL unless it is the last."
)


@dataclass(frozen=True, repr=False, eq=False)
class Guard(Result):
    """The native bugs that were caught in a guarded block. It is complete when the block ends."""

    _outcome: Callable[[], GuardOutcome]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Each has the buffer's size as `nbytes`, and the line that was running as `site`."""
        return self._outcome().findings

    @property
    def guarded_buffers(self) -> int:
        """How many buffers were allocated between guard pages."""
        return self._outcome().guarded_buffers

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*gaps_of(self), _BLIND_SPOTS)

    def to_dict(self) -> dict[str, Any]:
        return plain_fields(self._outcome()) | {"notes": list(self.notes)}

    def _report(self) -> list[Block]:
        outcome = self._outcome()
        scope = f", with {plural(outcome.guarded_buffers, 'buffer')} guarded."
        return [paragraph(strong(_count(outcome.findings)), scope), *_listed(outcome.findings)]


def gaps_of(guard: Guard) -> tuple[str, ...]:
    return guard._outcome().notes


@dataclass(frozen=True, repr=False)
class Audit(Result):
    """What a function did wrong, as it is and under injected faults."""

    function: str
    findings: tuple[Finding, ...]
    # What followed a fault inside the interpreter or another library, and may be their doing.
    elsewhere: tuple[Finding, ...]
    paths: int  # how many were tried
    complete: bool  # false if a hang, a crash or the time limit left some untried
    notes: tuple[str, ...]

    def _report(self) -> list[Block]:
        headline = paragraph(
            strong(_count(self.findings) if self.paths else "No verdict"),
            " for ",
            name(self.function),
            f", on {plural(self.paths, 'path')}." if self.paths else ".",
            "" if self.complete else " The audit is incomplete.",
        )
        blocks = [headline, *_listed(self.findings)]
        if self.elsewhere:
            apart = "After faults inside the interpreter or another library, which may be to blame:"
            blocks += [paragraph(strong(apart)), *_listed(self.elsewhere)]
        return blocks


def _count(findings: Sequence[Finding]) -> str:
    return plural(len(findings), "finding") if findings else "No findings"


def _listed(findings: Sequence[Finding]) -> list[Block]:
    blocks: list[Block] = []
    for finding in findings[:_SHOWN]:
        blocks += [Break(), paragraph(strong(finding.kind), ": ", *prose(finding.message))]
    if (hidden := len(findings) - _SHOWN) > 0:
        blocks += [Break(), paragraph(muted(f"and {hidden:,} more, which `.to_dict()` lists"))]
    return [*blocks, Break()] if blocks else []
