"""What a guard or an audit concluded, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

from tensorscope.model.findings import Finding

# The last of every guard's notes.
BLIND_SPOTS = (
    "Not seen: buffers older than the block or from other allocators, an overrun that stays inside"
    " a view's base, and a reference dropped without the GIL unless it is the last."
)


@dataclass(frozen=True, slots=True)
class GuardOutcome:
    findings: tuple[Finding, ...]
    guarded_buffers: int
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class AuditOutcome:
    function: str
    findings: tuple[Finding, ...]
    elsewhere: tuple[Finding, ...]
    paths: int
    complete: bool
    notes: tuple[str, ...]
