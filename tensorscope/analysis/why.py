"""Every holder of a buffer or object, the path from each, and how to let go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tensorscope._native.graph import weights
from tensorscope._native.graph.numbers import Numbers
from tensorscope._native.graph.paths import Reach
from tensorscope.analysis.expressions import hops_of, summarise, write
from tensorscope.analysis.findings import fixes
from tensorscope.analysis.ledger import Ledger, numbers
from tensorscope.analysis.trails import Trail, Trails
from tensorscope.model.findings import CYCLE, NATIVE, OUT, TRACEBACK, Holder, Path
from tensorscope.model.graph import BORROWED, INFERRED, PACKAGED

MOST_PATHS = 50  # for each holder
MOST_REFERRERS = 1000
# A fix spares the holders that, together, keep no more than this share of its subject.
_MOST_SPARED = 0.1
# A share that three significant digits would not show.
NEGLIGIBLE = 0.0005


@dataclass(frozen=True, slots=True)
class Subject:
    """What a question is about: buffers, or an object that holds little but Python objects."""

    nodes: Numbers
    nbytes: int
    is_buffers: bool
    object_bytes: int = 0  # beside the buffers, if enough to matter


def is_mostly_objects(buffer_bytes: int, object_bytes: int) -> bool:
    """Whether the buffers are too small a part of something to explain its size."""
    return buffer_bytes == 0 or object_bytes >= max(20 * buffer_bytes, 1_000_000)


def subject_of(ledger: Ledger, node: int) -> Subject:
    reach = Reach(ledger.graph, [node], BORROWED)
    buffers, objects = reach.among(ledger.buffers), ledger.heap.node_object_bytes[node]
    nbytes, mappings = ledger.total(buffers), reach.among(ledger.mappings)
    if weights.total(ledger.mapped_sizes, mappings) > 20 * max(nbytes, objects):
        return Subject(numbers([*buffers, *mappings]), nbytes, True)
    if not is_mostly_objects(nbytes, objects):
        return Subject(buffers, nbytes, True, objects_beside(ledger, node, nbytes))
    if mappings:
        return Subject(mappings, 0, True)
    return Subject(numbers([node]), objects + nbytes, False)


def objects_beside(ledger: Ledger, node: int, buffer_bytes: int) -> int:
    """A lower bound on the Python objects that a value holds, or 0 if they hardly add to it."""
    reached = Reach(ledger.graph, [node], BORROWED | PACKAGED).nodes()
    nbytes = max(weights.gather(ledger.heap.node_object_bytes, reached))
    return nbytes if node not in ledger.holders and nbytes >= max(buffer_bytes / 10, 1e6) else 0


def paths_to(trails: Trails, subject: Subject, holders: Sequence[int]) -> list[Path]:
    ledger = trails.ledger
    leading = ledger.leading_to(subject.nodes)
    paths = []
    for holder in holders:
        if ledger.heap.holders[holder] == OUT:
            found = _trails_by_entry(trails, subject, holder, leading)
        else:
            found = trails.to(subject.nodes, holder, within=leading)
        paths += [_path(trail, subject) for trail in found[:MOST_PATHS]]
    return paths


def borrowed_paths(trails: Trails, subject: Subject, holders: Sequence[int]) -> list[Path]:
    """The paths of those who can see the buffers but do not keep them alive."""
    ledger = trails.ledger
    leading = Reach(ledger.reverse, subject.nodes, PACKAGED)
    paths = []
    for holder in ledger.holders if subject.is_buffers else ():
        if holder in leading and holder not in holders:
            reach = Reach(ledger.graph, [holder], PACKAGED, within=leading)
            paths += [
                _path(trail, subject) for trail in trails.along(reach, subject.nodes, holder)[:1]
            ]
    return paths


def _trails_by_entry(trails: Trails, subject: Subject, out: int, leading: Reach) -> list[Trail]:
    """One search for each result, since each would keep the buffers if the others were gone."""
    graph = trails.ledger.graph
    edges = [edge for edge in graph.edges(out) if graph.target(edge) in leading]
    first_edges = {graph.target(edge): edge for edge in reversed(edges)}
    found = []
    for edge in sorted(first_edges.values())[:MOST_PATHS]:
        others = (other for other in edges if other != edge)
        reach = Reach(graph, [out], BORROWED, within=leading, cut=others)
        found += trails.along(reach, subject.nodes, out)[:1]
    return found


def _path(trail: Trail, subject: Subject) -> Path:
    ledger, first = trail.ledger, trail.members[0]
    mapped = sum(ledger.mapped_sizes[node] for node in trail.members) if not trail.nbytes else 0
    return Path(
        holder=trail.named_holder,
        expression=trail.expression,
        summary=trail.summary,
        description=trail.description,
        nbytes=trail.nbytes or mapped if subject.is_buffers else subject.nbytes,
        count=len(trail.members),
        exact=ledger.are_exact(trail.members),
        inferred=trail.is_inferred,
        site=ledger.site_of(first),
    )


def worth_cutting(ledger: Ledger, nodes: Numbers, target: int) -> tuple[list[int], int]:
    """The holders to cut, those that name `target` first, and the bytes that the others keep.

    A list of losses shares a little with the model, which is no reason to delete the model.
    """
    graph, allowance = ledger.graph, ledger.total(nodes) * _MOST_SPARED
    holders, leading = ledger.holders_of(nodes), ledger.leading_to(nodes)

    def kept_by(*keepers: int) -> int:
        return ledger.total(Reach(graph, keepers, BORROWED, within=leading).among(nodes))

    def names_target(holder: int) -> bool:
        return target in (holder, *map(graph.target, graph.edges(holder)[:1]))

    others = [holder for holder in holders if not names_target(holder)]
    spared: list[int] = []
    for holder in sorted(others, key=kept_by) if allowance and len(holders) > 1 else ():
        if kept_by(holder, *spared) > allowance:
            break
        spared.append(holder)
    chosen = [holder for holder in holders if holder not in spared]
    left = kept_by(*spared)
    left = left if left > ledger.total(nodes) * NEGLIGIBLE else 0
    return sorted(chosen, key=lambda holder: not names_target(holder)), left


def letting_go(ledger: Ledger, holders: Sequence[int]) -> tuple[list[str], list[str]]:
    """The code that cuts the holders that code can cut, and advice about the others."""
    heap = ledger.heap
    named = ledger.named(holders)
    variables = [holder for holder in named if holder.kind == "variable"]
    kinds: list[str] = [holder.kind for holder in named if holder in (OUT, TRACEBACK)]
    kinds += ["cycle"] if heap.garbage in holders and not kinds else []
    code = [fixes.delete(variables)] if variables else []
    code += [fixes.free(heap, *kinds)] if kinds else []
    advice = [_advice(holder) for holder in named if holder.kind in ("module", "thread", "native")]
    if heap.permanent_cycles in holders:
        advice.append("break the cycle by hand, as no collection can")
    return code, advice


def _advice(holder: Holder) -> str:
    if holder.kind == "module":
        return f"have {holder.name} drop its reference"
    if holder.kind == "thread":
        return f"let the call in thread {holder.name} return"
    return "find the extension that keeps a reference"


def referrers_of(ledger: Ledger, node: int) -> tuple[list[Path], int]:
    """A path that ends in each reference to a node, and how many were left out for the limit."""
    heap, graph = ledger.heap, ledger.graph
    synthetic = ledger.nodes_of(NATIVE) + ledger.nodes_of(CYCLE)
    named = Reach(graph, [holder for holder in ledger.holders if holder not in synthetic], BORROWED)
    anyhow = Reach(graph, ledger.holders, BORROWED)
    edges = [
        edge
        for edge in graph.edges_into(node)
        if (source := graph.source(edge)) not in synthetic and source in anyhow
    ]
    paths = []
    for edge in edges[:MOST_REFERRERS]:
        source = graph.source(edge)
        route = [*(named if source in named else anyhow).path(source), edge]
        hops = hops_of(heap, route)
        paths.append(
            Path(
                holder=heap.holders[graph.source(route[0])],
                expression=write(hops),
                summary=summarise(hops),
                description=str(hops[-1].source) if len(hops) > 1 else "",
                inferred=bool(graph.edge_flags(edge) & INFERRED),
            )
        )
    return paths, len(edges) - len(paths)
