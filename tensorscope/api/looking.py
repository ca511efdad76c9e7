"""The verbs that only look. They run no user code, free nothing and start no collection."""

from __future__ import annotations

from types import MappingProxyType
from typing import Any

from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope._native.heap.table import IMMORTAL_COUNT
from tensorscope.adapters.stored import type_name
from tensorscope.analysis.findings import find_suspects
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.trails import Trails
from tensorscope.analysis.why import referrers_of
from tensorscope.capture.heap import Watched, capture, capture_watching
from tensorscope.capture.scope import caller_scope, checked_namespace, evaluate
from tensorscope.model.findings import Holder
from tensorscope.model.graph import HeapGraph
from tensorscope.results.snapshot import Snapshot
from tensorscope.results.why import Refs, Why, explain


def snapshot(namespace: dict[str, Any] | None = None) -> Snapshot:
    """Find every buffer in the process, and who holds it.

    The names in `namespace` are the snapshot's variables. It defaults to IPython's user namespace,
    or else to that of `__main__`.
    """
    with CollectorPause():
        return Snapshot(capture(checked_namespace(namespace)))


def why(target: object, *, namespace: dict[str, Any] | None = None) -> Why:
    """Find every holder of an object's buffers, with the path from each.

    A str is an expression, which is evaluated once, in `namespace` or else in the caller's scope.
    """
    with CollectorPause():
        box = [target]
        del target
        heap, watched, label, is_variable = _capture_target(box, namespace)
        trails = Trails(Ledger(heap))
        variable = trails.ledger.nodes_of(Holder("variable", label)) if is_variable else []
        return explain(
            trails, find_suspects(trails), label, watched.node, next(iter(variable), None)
        )


def refs(target: object, *, namespace: dict[str, Any] | None = None) -> Refs:
    """Give an object's reference count, and name each reference.

    A str is an expression, which is evaluated once, in `namespace` or else in the caller's scope.
    """
    with CollectorPause():
        box = [target]
        del target
        heap, watched, label, _ = _capture_target(box, namespace)
        referrers, omitted = referrers_of(Ledger(heap), watched.node)
        notes = [f"{omitted:,} more referrers are not listed."] if omitted else []
        if watched.refcount >= IMMORTAL_COUNT:
            notes.append("This object is immortal: its count does not follow its references.")
        return Refs(
            target=label,
            description=str(heap.kind(watched.node)),
            refcount=watched.refcount,
            unexplained=watched.unexplained,
            referrers=tuple(referrers),
            native_counts=MappingProxyType(watched.native_counts),
            notes=(*notes, *heap.notes),
        )


def _capture_target(
    box: list[object], namespace: dict[str, Any] | None
) -> tuple[HeapGraph, Watched, str, bool]:
    """Also returns what to call the target, and whether that is one of the variables.

    The target travels in a box, so that none of our frames adds to its reference count.
    """
    scope = caller_scope(namespace)
    is_variable = False
    if type(box[0]) is str:
        label = box.pop().strip()  # type: ignore[attr-defined]
        box.append(evaluate(label, scope))
        is_variable = label not in scope.locals and scope.globals is scope.namespace
    else:
        label = f"this {type_name(type(box[0]))}"
    namespace = scope.namespace
    del scope  # it has a copy of the caller's locals
    return *capture_watching(namespace, box), label, is_variable
