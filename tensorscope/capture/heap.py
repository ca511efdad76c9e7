"""One capture, from the live process to a HeapGraph."""

from __future__ import annotations

import traceback
from dataclasses import dataclass
from typing import Any

from tensorscope._native.heap.extensions import link_hidden_fields
from tensorscope._native.heap.holders import Holdings
from tensorscope._native.heap.interpreter import CollectorPause, Interpreter
from tensorscope._native.heap.memory import Memory
from tensorscope._native.heap.ndarray import Arrays
from tensorscope._native.heap.reduce import Reduction
from tensorscope._native.heap.table import Heap
from tensorscope._native.heap.walk import Walk
from tensorscope.adapters.numpy import array_reader
from tensorscope.adapters.scene import Scene
from tensorscope.capture import claims, process, roots
from tensorscope.capture.libraries import Libraries
from tensorscope.errors import OutOfMemoryError
from tensorscope.model.findings import CYCLE, NATIVE, Holder
from tensorscope.model.graph import HeapGraph, Kind, Origin, ProcessTotals

# Shared Python objects are shown with the first holder, in this order, that reaches them.
_HOLDER_ORDER = ("variable", "out", "traceback", "thread", "module")


@dataclass(frozen=True, slots=True)
class Watched:
    """The object that a capture was asked about."""

    node: int
    refcount: int
    unexplained: int
    native_counts: dict[str, int]


def capture(namespace: dict[str, Any]) -> HeapGraph:
    return _guarded(namespace, [])[0]


def capture_watching(namespace: dict[str, Any], box: list[object]) -> tuple[HeapGraph, Watched]:
    """Takes the object out of `box`, which must be the only reference to it that we have."""
    graph, watched = _guarded(namespace, box)
    assert watched is not None
    return graph, watched


def _guarded(namespace: dict[str, Any], box: list[object]) -> tuple[HeapGraph, Watched | None]:
    try:
        with CollectorPause(), Heap() as heap:
            if box:
                heap.watch(box.pop())
            process.require_room_for_walk()
            return _capture(heap, namespace)
    except BaseException as error:
        # The shell stores the traceback, whose frames may refer to the user's objects.
        traceback.clear_frames(error.__traceback__)
        if type(error) is MemoryError:
            raise OutOfMemoryError(
                "There is too little memory left to walk the heap. Delete something large first."
            ) from None
        raise


def _capture(heap: Heap, namespace: dict[str, Any]) -> tuple[HeapGraph, Watched | None]:
    resident, allocator_free = process.resident_bytes(), process.allocator_free_bytes()
    try:
        arrays, problem = array_reader(), None
    except TypeError:
        arrays, problem = Arrays(None), "This NumPy's arrays could not be read, and are missing."
    scene = Scene(heap, Memory(heap, arrays), namespace)
    try:
        if problem:
            scene.note(problem)
        libraries = Libraries(scene)
        native_counts = libraries.native_counts(heap.watched)
        refcount = _read_process(scene, libraries, arrays)
        # The watched object is the first node.
        unexplained = heap.unexplained_count(0)
        holders, reduction = _reduce(scene, libraries, arrays)
        totals = ProcessTotals(resident, allocator_free, libraries.device_totals())
        graph = _to_model(reduction, holders, scene, libraries, totals)
    finally:
        scene.adapters.clear()  # they refer back to the scene
    if reduction.watched is None:
        return graph, None
    return graph, Watched(reduction.watched, refcount, unexplained, native_counts)


def _read_process(scene: Scene, libraries: Libraries, arrays: Arrays) -> int:
    """Fill the heap's table. Returns the watched object's reference count."""
    walk = Walk(scene.heap, arrays, libraries.subject_types)
    interpreter = Interpreter(walk)
    if not interpreter.complete:
        scene.note(
            "This Python differs from the one that tensorscope was built for, so unreachable "
            "frozen objects are missing and exit callbacks show as native. Reinstall to fix that."
        )
    roots.add_modules(scene)
    libraries.read_all(walk)
    roots.add_variables(scene)
    roots.add_threads(scene, interpreter)
    claims.add_loans(scene, walk.loans)
    claims.resolve_claims(scene)
    walk.catch_up()
    link_hidden_fields(walk)
    return interpreter.watched_refcount


def _reduce(scene: Scene, libraries: Libraries, arrays: Arrays) -> tuple[list[Holder], Reduction]:
    holders = sorted(scene.holders, key=lambda holder: _HOLDER_ORDER.index(holder.kind))

    def nodes(*kinds: str) -> list[int]:
        return [scene.holders[holder] for holder in holders if holder.kind in kinds]

    holdings = Holdings(
        scene.heap, nodes("variable", "out"), nodes("module"), nodes("traceback", "thread")
    )
    found = [holdings.native, holdings.permanent_cycles, holdings.collectable_cycles]
    reduction = Reduction(
        holdings,
        arrays,
        nodes(*_HOLDER_ORDER) + found,
        libraries.describe,
        libraries.described_types,
        libraries.getters,
    )
    return [*holders, NATIVE, CYCLE, CYCLE], reduction


def _to_model(
    reduction: Reduction,
    holders: list[Holder],
    scene: Scene,
    libraries: Libraries,
    totals: ProcessTotals,
) -> HeapGraph:
    return HeapGraph(
        graph=reduction.graph,
        holders=tuple(holders),
        first_object_bytes=tuple(reduction.first_object_bytes),
        node_kinds=reduction.node_kinds,
        node_object_bytes=reduction.node_object_bytes,
        node_refcounts=reduction.node_refcounts,
        node_ids=reduction.node_ids,
        kinds=tuple(map(_as_kind, reduction.kinds)),
        edge_steps=reduction.edge_steps,
        edge_positions=reduction.edge_positions,
        steps=tuple(reduction.steps),
        attribute_tables=libraries.attribute_tables,
        buffer_nodes=reduction.buffer_nodes,
        buffer_sizes=reduction.buffer_sizes,
        buffer_origins=reduction.buffer_origins,
        origins=tuple(Origin(*origin) for origin in reduction.origins),
        sites={},
        process=totals,
        has_magics=scene.has_magics,
        notes=tuple(scene.notes),
    )


def _as_kind(description: Kind | str | None) -> Kind:
    """The walk describes a few nodes itself, by the name of their type or not at all."""
    return description if isinstance(description, Kind) else Kind(description or "")
