"""Ask about an in-place write without making it."""

from __future__ import annotations

from typing import Any

from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.writes import judge
from tensorscope.capture.heap import ClearsOwnFrames
from tensorscope.capture.scope import caller_scope
from tensorscope.capture.writes.aliases import capture_write
from tensorscope.results.writes import Inplace


def inplace(statement: str, *, namespace: dict[str, Any] | None = None) -> Inplace:
    """Say whether a write such as "x -= mean" is safe, who else sees it, and if it copies.

    The statement is not run. A bare name asks about writing every element. Names resolve in
    `namespace`, or else in the caller's scope.
    """
    with CollectorPause(), ClearsOwnFrames():
        heap, facts = capture_write(statement, caller_scope(namespace))
        answer = judge(Ledger(heap), facts)
        return Inplace(
            statement=statement.strip(),
            verdict=answer.verdict,
            reasons=answer.reasons,
            affected=answer.affected,
            fix=answer.fix,
            reusable=answer.reusable,
            blockers=answer.blockers,
            notes=tuple(dict.fromkeys((*facts.notes, *heap.notes))),
            _strips=answer.strips,
        )
