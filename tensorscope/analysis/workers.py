"""Explain the gap between what Dask counts on a worker and what the system does.

Dask adds up an estimate for each key. That counts a shared buffer once for each of its views, and
misses the rest of a buffer that a small view keeps, and all that is held outside its store.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tensorscope._native.graph.numbers import Numbers
from tensorscope._native.graph.paths import Reach
from tensorscope.adapters.dask import DISTRIBUTED, StoredValue, WorkerData
from tensorscope.analysis.findings import Suspect, find_suspects
from tensorscope.analysis.findings.inquiry import SMALLEST, quoted_list
from tensorscope.analysis.ledger import Ledger, numbers
from tensorscope.analysis.overview import heaviest_place, overview
from tensorscope.analysis.trails import Trail, Trails
from tensorscope.model.findings import CYCLE, Finding, Holder
from tensorscope.model.graph import BORROWED, PACKAGED, HeapGraph, Role
from tensorscope.model.units import format_bytes, plural

_MOST_CAUSES = 100  # for each worker
_VIEW_ROLES = (Role.ARRAY, Role.PARAMETER, Role.TABLE)
# By the holder's kind.
_ADVICE = {"thread": "let the call return", "native": "find the extension that keeps it"}


@dataclass(frozen=True, slots=True)
class WorkerMemory:
    """resident = managed - overcounted + missed + elsewhere + allocator_free + other.

    That holds unless buffers are untouched, swapped out or on another device.
    """

    resident_bytes: int
    managed_bytes: int  # what Dask counts, without what it has spilled
    overcounted_bytes: int  # of those, what it counts twice, or is not in memory
    missed_bytes: int  # buffers that its data keeps alive, and that it does not count
    elsewhere_bytes: int  # buffers that only something else holds
    allocator_free_bytes: int
    other_bytes: int  # Python and libraries


@dataclass(frozen=True, slots=True)
class Cause:
    """A finding, with what its row says. Causes on different workers are alike if `likeness` is."""

    finding: Finding
    likeness: str
    place: str
    summary: str
    advice: str


@dataclass(frozen=True, slots=True)
class WorkerSummary:
    memory: WorkerMemory
    causes: tuple[Cause, ...]
    notes: tuple[str, ...]


def summarise_worker(heap: HeapGraph, data: WorkerData) -> WorkerSummary:
    """This needs the graph's ids, so it runs in the process that was captured."""
    ledger = Ledger(heap)
    node_of = {object_id: node for node, object_id in enumerate(heap.node_ids)}
    stores = [node_of[store_id] for store_id in data.store_ids if store_id in node_of]
    families = _families(ledger, data.values, node_of, stores)
    managed = {node for family in families for node in family.buffers}

    elsewhere = numbers(node for node in ledger.buffers if node not in managed)
    on_cpu = numbers(node for node in elsewhere if ledger.origin_of(node).device == "cpu")
    memory = _balance(
        heap,
        managed=sum(value.counted_bytes for value in data.values),
        overcounted=sum(family.overcounted for family in families),
        missed=sum(family.missed for family in families),
        elsewhere=ledger.total(on_cpu),
    )
    trails = Trails(ledger)
    causes = [
        *_miscounts(families),
        *_outsiders(trails, stores, managed, elsewhere),
        *_object_piles(trails),
    ]
    causes.sort(key=lambda cause: -cause.finding.nbytes)
    return WorkerSummary(memory, tuple(causes[:_MOST_CAUSES]), heap.notes)


def _balance(
    heap: HeapGraph, *, managed: int, overcounted: int, missed: int, elsewhere: int
) -> WorkerMemory:
    other, free = heap.remainder(managed - overcounted + missed + elsewhere)
    resident = heap.process.resident_bytes
    return WorkerMemory(resident, managed, overcounted, missed, elsewhere, free, other)


# Dask's own data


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
class _Family:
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


def _families(
    ledger: Ledger, values: Sequence[StoredValue], node_of: Mapping[int, int], stores: Sequence[int]
) -> list[_Family]:
    """Of the values that hold a buffer. Dask's count of the others is taken on trust."""
    heap = ledger.heap
    nodes = {
        value.value_id: node_of[value.value_id] for value in values if value.value_id in node_of
    }
    leader_of = _connect(ledger, list(nodes.values()), stores)
    families: defaultdict[int, _Family] = defaultdict(_Family)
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


def _miscounts(families: Sequence[_Family]) -> Iterator[Cause]:
    """One cause for each way of miscounting and each set of key groups."""
    alike: defaultdict[tuple[_Miscount, tuple[str, ...]], list[_Family]] = defaultdict(list)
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


# Everything else


def _outsiders(
    trails: Trails, stores: Sequence[int], managed: set[int], elsewhere: Numbers
) -> Iterator[Cause]:
    """What holds memory other than through Dask's store: known causes first, then plain paths."""
    ledger = trails.ledger
    explained: set[int] = set()
    for suspect in find_suspects(trails):
        if managed.isdisjoint(suspect.buffers):
            explained.update(suspect.buffers)
            yield _known_cause(trails, suspect)

    stored = numbers(node for node in ledger.buffers if node in managed)
    # Modules come first: a path from one is code, and a thread often leads to the same place.
    holders = sorted(ledger.holders, key=lambda node: ledger.heap.holders[node].kind != "module")
    for holder in holders:
        if ledger.held[holder] < SMALLEST:
            continue
        for buffers, is_stored in (elsewhere, False), (stored, True):
            unexplained = numbers(node for node in buffers if node not in explained)
            for trail in trails.to(unexplained, holder, stops=stores):
                if trail.nbytes >= SMALLEST:
                    explained.update(trail.members)
                    yield _path_cause(trail, is_stored)


def _object_piles(trails: Trails) -> Iterator[Cause]:
    """The containers of Python objects that are large enough for a row in the overview."""
    ledger = trails.ledger
    for row in overview(trails, (), _MOST_CAUSES)[0]:
        node = ledger.nodes_of(row.holder)[0]
        nbytes = row.held - ledger.held[node]
        if nbytes >= SMALLEST and row.holder not in (DISTRIBUTED, CYCLE):
            place, _ = heaviest_place(ledger, node)
            yield _outside_cause(
                "dask-unmanaged", row.holder, None, place, nbytes, "Python objects"
            )


def _known_cause(trails: Trails, suspect: Suspect) -> Cause:
    finding = suspect.finding
    found = trails.to(suspect.buffers, suspect.holders[0])
    place = _place(found[0]) if found else str(finding.holders[0])
    likeness = _likeness(finding.kind, finding.holders[0], found[0].shape if found else 0)
    return Cause(finding, likeness, place, suspect.summary, suspect.advice)


def _path_cause(trail: Trail, is_stored: bool) -> Cause:
    if is_stored:
        kind, what = "dask-also-held", "Dask's data, which spilling cannot free"
    else:
        kind, what = "dask-unmanaged", trail.description
    return _outside_cause(kind, trail.named_holder, trail.shape, _place(trail), trail.nbytes, what)


def _outside_cause(
    kind: str, holder: Holder, shape: int | None, place: str, nbytes: int, what: str
) -> Cause:
    advice = _advice(holder)
    message = f"`{place}` keeps {format_bytes(nbytes)} outside Dask's control ({what}); {advice}."
    finding = Finding(kind, message, nbytes, (holder,))
    return Cause(finding, _likeness(kind, holder, shape), place, what, advice)


def _advice(holder: Holder) -> str:
    if holder == DISTRIBUTED:  # a task's definition, or a transfer
        return "load data inside tasks instead of sending it"
    return _ADVICE.get(holder.kind, "drop the reference when the task ends")


def _place(trail: Trail) -> str:
    return trail.summary_of(trail.outer_view())


def _likeness(kind: str, holder: Holder, shape: int | None) -> str:
    # A thread's name has the process's id in it.
    name = re.sub(r"\d+", "", holder.name) if holder.kind == "thread" else holder.name
    return f"{kind} {holder.kind} {name} {shape}"


# Across workers


@dataclass(frozen=True, slots=True)
class SharedCause:
    """Like causes on several workers. `cause` is the largest, but its finding is for them all."""

    cause: Cause
    addresses: tuple[str, ...]  # by size


def merge_causes(summaries: Mapping[str, WorkerSummary]) -> list[SharedCause]:
    """Largest first."""
    alike: defaultdict[str, list[tuple[str, Cause]]] = defaultdict(list)
    for address, summary in summaries.items():
        for cause in summary.causes:
            alike[cause.likeness].append((address, cause))
    return sorted(map(_merge, alike.values()), key=lambda shared: -shared.cause.finding.nbytes)


def _merge(causes: Sequence[tuple[str, Cause]]) -> SharedCause:
    sizes: Counter[str] = Counter()
    for address, cause in causes:
        sizes[address] += cause.finding.nbytes
    address, largest = max(causes, key=lambda item: item[1].finding.nbytes)
    message = f"On {address}: {largest.finding.message}"
    if len(sizes) > 1:
        message = f"{format_bytes(sizes.total())} on {len(sizes):,} workers. {message}"
    # Code was proved for the worker where it was written, so it runs only on those.
    code = largest.finding.fix
    where = list(dict.fromkeys(address for address, each in causes if each.finding.fix == code))
    fix = code and f"client.run(lambda: exec({code!r}, {{}}), workers={where!r})"
    finding = replace(largest.finding, message=message, nbytes=sizes.total(), fix=fix)
    addresses = tuple(address for address, _ in sizes.most_common())
    return SharedCause(replace(largest, finding=finding), addresses)
