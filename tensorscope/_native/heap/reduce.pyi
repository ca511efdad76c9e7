from collections.abc import Callable, Hashable
from typing import Any

from tensorscope._native.graph.index import Graph
from tensorscope._native.graph.numbers import Numbers
from tensorscope._native.heap.holders import Holdings
from tensorscope._native.heap.ndarray import Arrays
from tensorscope._native.heap.table import Heap

class Reduction:
    graph: Graph
    edge_steps: Numbers
    edge_positions: Numbers
    node_kinds: Numbers
    node_object_bytes: Numbers
    node_refcounts: Numbers
    node_ids: Numbers
    buffer_nodes: Numbers
    buffer_origins: Numbers
    buffer_addresses: Numbers
    buffer_sizes: Numbers
    estimate_nodes: Numbers
    estimate_sizes: Numbers
    steps: list[str]
    kinds: list[Any]
    origins: list[tuple[str, str, bool, bool]]
    first_object_bytes: list[int]
    watched: int | None
    def __init__(
        self,
        holdings: Holdings,
        arrays: Arrays,
        holders: list[int],
        describe: Callable[[Any], Hashable],
        individual: tuple[type, ...],
        getters: tuple[tuple[type, str, Callable[[Any], Any]], ...],
    ) -> None: ...
    def object_at(self, node: int, heap: Heap) -> object: ...
    def renumbered_node(self, node: int) -> int | None: ...
