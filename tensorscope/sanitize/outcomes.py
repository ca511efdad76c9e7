"""What a guard or an audit concluded, as plain data."""

from dataclasses import dataclass

from tensorscope.model.findings import Finding


@dataclass(frozen=True, slots=True)
class GuardOutcome:
    findings: tuple[Finding, ...]
    guarded_buffers: int
    notes: tuple[str, ...]  # on what this guard missed, beyond what every guard does


@dataclass(frozen=True, slots=True)
class AuditOutcome:
    function: str
    findings: tuple[Finding, ...]
    elsewhere: tuple[Finding, ...]
    paths: int
    complete: bool
    notes: tuple[str, ...]
