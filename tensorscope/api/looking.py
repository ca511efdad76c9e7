"""The verbs that only look. They run no user code, free nothing and start no collection."""

from __future__ import annotations

from dataclasses import replace
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple

from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope._native.heap.table import IMMORTAL_COUNT
from tensorscope.adapters.base.stored import is_instance, type_name
from tensorscope.analysis.findings import find_suspects
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.trails import Trails
from tensorscope.analysis.why import Subject, referrers_of
from tensorscope.capture.heap import ClearsOwnFrames, Watched, capture, capture_watching
from tensorscope.capture.scope import (
    caller_scope,
    checked_namespace,
    evaluate,
    look_up,
    without_comment,
)
from tensorscope.errors import UsageError
from tensorscope.model.findings import CYCLE, NATIVE, OUT, TRACEBACK, Holder
from tensorscope.model.graph import HeapGraph
from tensorscope.results.snapshot import Snapshot
from tensorscope.results.why import Focus, Refs, Why, explain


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
    if type(target) is str and (holder := _holder_named(target.strip(), namespace)):
        return _why_holder(holder, caller_scope(namespace).namespace)
    box = [target]
    del target
    with CollectorPause(), ClearsOwnFrames(box):
        found = _capture_target(box, namespace)
        trails = Trails(Ledger(found.heap))
        variable = (
            next(iter(trails.ledger.nodes_of(found.variable)), None) if found.variable else None
        )
        answer = explain(trails, find_suspects(trails), found.label, found.watched.node, variable)
        return replace(answer, _expression=found.expression)


def refs(target: object, *, namespace: dict[str, Any] | None = None) -> Refs:
    """Give an object's reference count, and name each reference.

    A str is an expression, which is evaluated once, in `namespace` or else in the caller's scope.
    """
    box = [target]
    del target
    with CollectorPause(), ClearsOwnFrames(box):
        heap, watched, label, expression, _ = _capture_target(box, namespace)
        trails = Trails(Ledger(heap))
        referrers, omitted = referrers_of(trails.ledger, watched.node)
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
            history=watched.history,
            notes=(*notes, *heap.notes),
            _focus=Focus(trails, watched.node, [watched.node]),
            _expression=expression,
        )


def _holder_named(name: str, namespace: dict[str, Any] | None) -> Holder | None:
    """The holder that a report lists under this name, unless a variable of the user's has it."""
    holder = next((each for each in (OUT, TRACEBACK, CYCLE, NATIVE) if each.name == name), None)
    if holder is None:
        return None
    scope = caller_scope(namespace)
    try:
        value = look_up(name, scope)
    except UsageError:
        return holder
    is_history = holder == OUT and value is dict.get(scope.globals, "_oh", holder)
    return holder if is_history or is_instance(value, ModuleType) else None


def _why_holder(holder: Holder, namespace: dict[str, Any]) -> Why:
    with CollectorPause():
        trails = Trails(Ledger(capture(namespace)))
        ledger = trails.ledger
        node = max(ledger.nodes_of(holder), key=ledger.held.__getitem__, default=None)
        if node is None or not ledger.held[node]:
            raise UsageError(f"`{holder}` holds no buffer.")
        subject = Subject(ledger.reach(node).among(ledger.buffers), ledger.held[node], True)
        answer = explain(trails, find_suspects(trails), holder.name, node, node, subject)
        return replace(answer, _expression=holder.name)


class _Target(NamedTuple):
    heap: HeapGraph
    watched: Watched
    label: str
    expression: str | None
    variable: Holder | None  # if the expression may be the name of one


def _capture_target(box: list[object], namespace: dict[str, Any] | None) -> _Target:
    """The target travels in a box, so that none of our frames adds to its reference count."""
    scope = caller_scope(namespace)
    label, expression, variable = f"this {type_name(type(box[0]))}", None, None
    if type(box[0]) is str:
        label = expression = without_comment(str(box.pop()))
        box.append(evaluate(expression, scope))
        if expression not in scope.locals and scope.globals is scope.namespace:
            variable = Holder("variable", expression)
    namespace = scope.namespace
    del scope  # it has a copy of the caller's locals
    return _Target(*capture_watching(namespace, box), label, expression, variable)
