"""The buffers behind a write's target, and what else holds them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from tensorscope._native.graph.numbers import Numbers
from tensorscope._native.graph.paths import Reach
from tensorscope.analysis.expressions import summarise, write
from tensorscope.analysis.ledger import numbers
from tensorscope.analysis.writes.approaches import Approaches
from tensorscope.model.findings import Path
from tensorscope.model.graph import BORROWED, VIEW
from tensorscope.model.writes import Reason

_MOST_BLOCKERS = 20


def buffers_of(approaches: Approaches) -> Numbers:
    facts, ledger = approaches.facts, approaches.ledger
    if facts.written_bytes:
        reach = Reach(approaches.graph, facts.own, 0, only=VIEW)
        return numbers([*reach.among(ledger.buffers), *reach.among(ledger.mappings)])
    target = facts.data or [node for node, _ in facts.named[-1:]]
    return Reach(approaches.graph, target, BORROWED).among(ledger.buffers)


def doubts_about(buffers: Numbers, approaches: Approaches) -> Iterator[Reason]:
    """Why the graph may not show everything that would see the write."""
    ledger = approaches.ledger
    if not approaches.facts.written_bytes:
        return
    if ledger.heap.native in ledger.holders_of(buffers):
        yield Reason("unknown", "native code also refers to this buffer, and may see the write")
    if not buffers or not ledger.are_exact(buffers):
        yield Reason("unknown", "the memory belongs to native code, whose other users are hidden")
    if not approaches.facts.is_complete:
        yield Reason("unknown", "some objects could not be read, and may share the buffer")


def blockers_of(buffers: Numbers, approaches: Approaches) -> tuple[Path, ...]:
    """For each holder that stands in the way of donating the buffers, one path."""
    ledger, graph, own = approaches.ledger, approaches.graph, approaches.facts.own
    leading = ledger.leading_to(buffers)
    # A path is another one than the target's if it survives one of these cuts.
    cuts = [[edge] for edge in approaches.named] or [[]]
    own_views = [edge for edge in ledger.edges_from(own) if graph.edge_flags(edge) & VIEW]
    if own_views and not any(node in own for node in buffers):
        cuts.append(own_views)

    def other_path(holder: int) -> Path | None:
        skip = ledger.skip_for(holder)
        for cut in cuts:
            reach = Reach(graph, [holder], skip, within=leading, cut=[*cut, *approaches.ignored])
            if found := reach.among(buffers):
                return _path_to_outer_view(holder, reach.path(found[0]), approaches)
        return None

    holders = (holder for holder in ledger.holders_of(buffers) if holder != approaches.heap.garbage)
    return tuple(islice(filter(None, map(other_path, holders)), _MOST_BLOCKERS))


def _path_to_outer_view(holder: int, edges: list[int], approaches: Approaches) -> Path:
    while len(edges) > 1 and approaches.graph.edge_flags(edges[-1]) & VIEW:
        edges.pop()
    hops = approaches.hops(edges)
    return Path(approaches.heap.holders[holder], write(hops), summarise(hops), str(hops[-1].target))
