"""Weigh the values that Dask stores against its estimates of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorscope._native.graph.paths import Reach
from tensorscope.adapters.dask import DISTRIBUTED, StoredValue
from tensorscope.analysis.dask.causes import Cause
from tensorscope.analysis.findings.inquiry import SMALLEST, quoted_list
from tensorscope.analysis.ledger import Ledger
from tensorscope.model.findings import Finding
from tensorscope.model.graph import BORROWED, PACKAGED, Role
from tensorscope.model.units import format_bytes, plural

_VIEW_ROLES = (Role.ARRAY, Role.PARAMETER, Role.TABLE)


class _Miscount(NamedTuple):
    kind: str
    summary: str
    advice: str


_PINNED = _Miscount("pinned-base", "views keep larger buffers alive", "have the task return a copy")
_UNSEEN = _Miscount(
    "dask-undercount",
    "its estimate misses buffers inside them",
    "copy views, and register classes with dask.sizeof",
)
_SPILLS_EARLY = "expect early spilling that frees little"
_SHARED = _Miscount("dask-overcount", "shared memory is counted for each use", _SPILLS_EARLY)
_INFLATED = _Miscount("dask-overcount", "its estimate exceeds the memory in use", _SPILLS_EARLY)


@dataclass(slots=True)
class Family:
    """Values that share memory, directly or through each other, and so must be weighed together."""

    values: list[StoredValue] = field(default_factory=list)
    buffers: list[int] = field(default_factory=list)
    buffer_bytes: int = 0
    object_bytes: int = 0
    is_views: bool = True  # whether every value is an array or a table

    @property
    def counted(self) -> int:
        return sum(value.counted_bytes for value in self.values)

    # Python objects are estimates on both sides, so a count that they could explain is let pass.
    @property
    def overcounted(self) -> int:
        return max(self.counted - self.buffer_bytes - self.object_bytes, 0)

    @property
    def missed(self) -> int:
        return max(self.buffer_bytes - self.counted, 0)

    @property
    def miscount(self) -> _Miscount:
        if self.missed:
            return _PINNED if self.is_views else _UNSEEN
        return _SHARED if len(self.values) > 1 else _INFLATED


def families_of(
    ledger: Ledger, values: Sequence[StoredValue], node_of: Mapping[int, int], stores: Sequence[int]
) -> list[Family]:
    """Of the values that hold a buffer. Dask's count of the others is taken on trust."""
    heap = ledger.heap
    nodes = {
        value.value_id: node_of[value.value_id] for value in values if value.value_id in node_of
    }
    leader_of = _connect(ledger, list(nodes.values()), stores)
    families: defaultdict[int, Family] = defaultdict(Family)
    for value in values:
        if value.value_id in nodes:
            families[leader_of[nodes[value.value_id]]].values.append(value)
    for node in nodes.values():
        family = families[leader_of[node]]
        family.object_bytes += heap.node_object_bytes[node]
        family.is_views &= heap.kind(node).role in _VIEW_ROLES
    for node in heap.buffer_nodes:
        if node in leader_of:
            family = families[leader_of[node]]
            family.buffers.append(node)
            family.buffer_bytes += ledger.sizes[node]
    return [family for family in families.values() if family.buffers]


def _connect(ledger: Ledger, starts: Sequence[int], stops: Sequence[int]) -> dict[int, int]:
    """For each node that `starts` hold, one node that stands for all that it is connected to."""
    graph = ledger.graph
    leaders = {
        node: node for node in Reach(graph, starts, BORROWED | PACKAGED, stops=stops).nodes()
    }

    def leader(node: int) -> int:
        while leaders[node] != node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for node in leaders.keys() - stops:
        for edge in graph.edges(node):
            if not graph.edge_flags(edge) & (BORROWED | PACKAGED):
                leaders[leader(graph.target(edge))] = leader(node)
    return {node: leader(node) for node in leaders}


def miscounts(families: Sequence[Family]) -> Iterator[Cause]:
    """One cause for each way of miscounting and each set of key groups."""
    alike: defaultdict[tuple[_Miscount, tuple[str, ...]], list[Family]] = defaultdict(list)
    for family in families:
        if family.missed or family.overcounted:
            groups = tuple(sorted({value.group for value in family.values}))
            alike[family.miscount, groups].append(family)

    for ((kind, summary, advice), groups), members in alike.items():
        nbytes = sum(family.missed + family.overcounted for family in members)
        if nbytes < SMALLEST:
            continue
        keys = plural(sum(len(family.values) for family in members), "key")
        counted = format_bytes(sum(family.counted for family in members))
        actual = format_bytes(sum(family.buffer_bytes for family in members))
        names = quoted_list(groups)
        message = f"Dask counts {counted} for {keys} of {names}, whose buffers take {actual}"
        finding = Finding(kind, f"{message}: {summary}; {advice}.", nbytes, (DISTRIBUTED,))
        place = f"keys of {names.replace('`', '')}"
        yield Cause(finding, f"{summary} {groups}", place, summary, advice)
