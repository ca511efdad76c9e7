"""One row for each holder that matters, with the likeliest reason for its size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tensorscope.analysis.expressions import bounded_items, hops_of, summarise
from tensorscope.analysis.findings import Suspect, fixes
from tensorscope.analysis.findings.inquiry import SMALLEST
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.trails import Trails
from tensorscope.analysis.why import is_mostly_objects
from tensorscope.model.findings import OUT, TRACEBACK
from tensorscope.model.graph import Role, Row
from tensorscope.model.units import format_bytes, plural

# Every library holds some small tables and megabytes of functions, which are no news.
_SMALLEST_OF_A_LIBRARY = 1_000_000
_SMALLEST_LIBRARY_CONTAINER = 10_000_000
_SMALLEST_OBJECTS = 100_000
# So many of a holder's largest buffers tell who shares with it.
_SAMPLE = 64
_MOST_PARTNERS = 3
# These are better known by their own type than by their largest buffer.
_WHOLES = (Role.LAYER, Role.LAYER_LIST, Role.OPTIMIZER, Role.STORE)


def overview(trails: Trails, suspects: Sequence[Suspect], limit: int) -> tuple[list[Row], int]:
    """The largest rows, and how many holders were left out."""
    ledger = trails.ledger
    sizes = {holder: _sizes(ledger, holder) for holder in ledger.holders}
    weights = [sizes[holder][0] + ledger.mapped_bytes_of(holder) for holder in ledger.holders]
    holders = [
        holder
        for holder in ledger.holders
        if weights[holder] >= (1 if _is_the_users(ledger, holder) else _SMALLEST_OF_A_LIBRARY)
    ]
    holders.sort(key=lambda holder: (*sizes[holder], weights[holder]), reverse=True)
    least = min(sizes[holders[0]][0] // 10_000, _SMALLEST_OF_A_LIBRARY) if holders else 0
    shown = [holder for holder in holders if weights[holder] >= least][:limit]
    rows = [_row(trails, suspects, holder, *sizes[holder]) for holder in shown]
    return rows, len(holders) - len(rows)


def _row(trails: Trails, suspects: Sequence[Suspect], holder: int, held: int, frees: int) -> Row:
    ledger, named = trails.ledger, trails.ledger.heap.holders[holder]
    suspect = next((each for each in suspects if holder in each.holders), None)
    # A small finding would be a poor explanation of a large holder.
    if suspect is not None and suspect.finding.nbytes >= held / 10:
        fix, site = suspect.finding.fix or "", suspect.finding.site
        why, fix = suspect.summary, fix if fix and "\n" not in fix else suspect.advice
    else:
        largest = ledger.reach(holder).among(ledger.buffers)[:1] if ledger.heap.sites else ()
        site = ledger.site_of(largest[0]) if largest else None
        why, fix = _explain(trails, holder, held) if held else "", ""
    if named in (OUT, TRACEBACK) and held >= SMALLEST and "free" not in fix:
        fix = fixes.free(ledger.heap, named.kind)
    if mapped := ledger.mapped_bytes_of(holder):
        why = f"{why}; maps {format_bytes(mapped)} of files".removeprefix("; ")
    return Row(named, held, frees, ledger.is_exact(holder), why, fix, site)


def _is_the_users(ledger: Ledger, holder: int) -> bool:
    return ledger.heap.holders[holder].kind in ("variable", "out", "traceback")


def _sizes(ledger: Ledger, holder: int) -> tuple[int, int]:
    held, frees = ledger.held[holder], ledger.freed[holder]
    objects, own = ledger.held_objects[holder], ledger.heap.node_object_bytes[holder]
    if not _is_the_users(ledger, holder):
        if objects < _SMALLEST_LIBRARY_CONTAINER:
            return held, frees
        path = _heaviest_path(ledger, holder)
        objects = ledger.heap.node_object_bytes[ledger.graph.target(path[-1])] if path else 0
        if holder == ledger.heap.garbage:
            objects = own
        if objects < _SMALLEST_LIBRARY_CONTAINER:
            return held, frees
    elif objects < _SMALLEST_OBJECTS:
        return held, frees
    return held + objects, frees + min(own, objects)


def _heaviest_path(ledger: Ledger, holder: int) -> list[int]:
    """The edges to where a holder's Python objects stop being in one place."""
    graph, weights = ledger.graph, ledger.heap.node_object_bytes
    path: list[int] = []
    node, seen = holder, {holder}
    while edges := [edge for edge in graph.edges(node) if graph.target(edge) not in seen]:
        edge = max(edges, key=lambda edge: weights[graph.target(edge)])
        if weights[graph.target(edge)] < (weights[node] / 2 if path else 1) or len(path) > 16:
            break
        path.append(edge)
        node = graph.target(edge)
        seen.add(node)
    return path


def heaviest_place(ledger: Ledger, holder: int) -> tuple[str, int]:
    """Where most of a holder's Python objects are, and the `bounded_items` on the way there."""
    path = _heaviest_path(ledger, holder)
    if not path:
        return str(ledger.heap.holders[holder]), 0
    hops = hops_of(ledger.heap, path)
    return summarise(hops), bounded_items(hops)


def _explain(trails: Trails, holder: int, held: int) -> str:
    ledger = trails.ledger
    object_bytes = held - ledger.held[holder]
    objects = f"{format_bytes(object_bytes)} of Python objects"
    if not is_mostly_objects(ledger.held[holder], object_bytes):
        buffers = _explain_buffers(trails, holder)
        return f"{buffers}; {objects}" if object_bytes > held / 4 else buffers
    path = _heaviest_path(ledger, holder)
    if not path:
        return objects
    hops = hops_of(ledger.heap, path)
    place = f" at {summarise(hops)}" if len(hops) > 1 else ""
    return f"{objects}: {hops[-1].target}{place}"


def _explain_buffers(trails: Trails, holder: int) -> str:
    ledger, heap = trails.ledger, trails.ledger.heap
    if ledger.freed[holder] < ledger.held[holder] / 2 and (sharing := _sharing(ledger, holder)):
        return sharing
    found = trails.to(ledger.buffers, holder)
    if not found:
        return ""
    top = found[0]
    value = top.hops[0].target
    if heap.holders[holder].kind == "variable":
        if value.role in (Role.ARRAY, Role.PARAMETER, Role.TABLE):
            return str(value)
        if top.nbytes < ledger.held[holder] / 2 or value.role in _WHOLES:
            return f"{value} with {plural(sum(len(trail.members) for trail in found), 'buffer')}"
    place = top.summary_of(top.outer_view())
    return (
        top.description if place == heap.holders[holder].name else f"{top.description} at {place}"
    )


def _sharing(ledger: Ledger, holder: int) -> str:
    """The fewest others that, with this holder, would free most of what it holds."""
    shares: Counter[int] = Counter()
    for buffer in ledger.reach(holder).among(ledger.buffers)[:_SAMPLE]:
        shares.update(dict.fromkeys(ledger.holders_of([buffer]), ledger.sizes[buffer]))
    own = shares.pop(holder, 0)
    del shares[ledger.heap.garbage]
    others = [other for other, nbytes in shares.most_common() if nbytes >= own / 100]
    names = [str(other) for other in ledger.named(others)]
    if not names:
        return ""
    for count in range(1, min(len(others) - 1, _MOST_PARTNERS) + 1):
        partners = others[:count]
        gain = ledger.freed_by([holder, *partners]) - ledger.freed_by(partners)
        if gain >= ledger.held[holder] / 2:
            named = ", ".join(map(str, ledger.named(partners)))
            return f"{format_bytes(gain)} of it also held only by {named}"
    more = len(names) - _MOST_PARTNERS
    return f"also held by {', '.join(names[:_MOST_PARTNERS])}" + (
        f" and {more:,} more" * (more > 0)
    )
