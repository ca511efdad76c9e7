"""Leave out of a snapshot what only a test runner, or another such host, keeps."""

import gc
from collections.abc import Callable, Container
from dataclasses import replace

from tensorscope._native.graph.index import Graph
from tensorscope._native.graph.numbers import Numbers
from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope._native.heap.standstill import Standstill
from tensorscope.model.findings import Holder
from tensorscope.model.graph import BORROWED, HeapGraph


def instances_of(is_wanted: Callable[[type], bool]) -> set[int]:
    """By their ids. Call it just before the capture."""
    with CollectorPause(), Standstill():  # the list pins every object
        return _among(gc.get_objects(), is_wanted)


def _among(objects: list[object], is_wanted: Callable[[type], bool]) -> set[int]:
    types = {id(cls): cls for cls in map(type, objects)}  # a metaclass may forbid hashing
    wanted = {key for key, cls in types.items() if is_wanted(cls)}
    return {id(each) for each in objects if id(type(each)) in wanted}


def discounting(heap: HeapGraph, ids: set[int], holders: Container[Holder]) -> HeapGraph:
    """The graph in which these objects hold nothing, and these holders no Python objects."""
    first_edges, targets, flags = heap.graph.columns()
    for node, object_id in enumerate(heap.node_ids):
        if object_id in ids:
            for edge in heap.graph.edges(node):
                flags[edge] |= BORROWED
    object_bytes = Numbers("Q", heap.node_object_bytes)
    for node, holder in enumerate(heap.holders):
        if holder in holders:
            object_bytes[node] = 0
    graph = Graph.from_columns(first_edges, targets, flags)
    return replace(heap, graph=graph, node_object_bytes=object_bytes)
