"""Turn claims on memory into buffers, so that each allocation counts once.

Following owner edges comes first, and the adapters have done what they can of that. What is left
is merged by address: ranges that overlap while both are alive are the same allocation.
"""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from tensorscope.adapters.base.mappings import FilePages, Mappings
from tensorscope.adapters.base.scene import Claim, Scene
from tensorscope.model.graph import BORROWED, DETOUR, HIDDEN, INFERRED, VIEW, Kind, Role

_BUFFER = Kind("buffer", Role.STORAGE)
_PAGES = Kind("pages", Role.PAGES)
_BY_ADDRESS = HIDDEN | INFERRED | VIEW


@dataclass(slots=True)
class _Overlap:
    """Claims whose ranges are connected, with the known objects that lie there too."""

    start: int
    end: int
    claims: list[Claim]
    owner: int | None = None
    # Arrays with unexplained references, as node, address and size.
    lenders: list[tuple[int, int, int]] = field(default_factory=list)


def add_loans(scene: Scene, loans: list[tuple[int, int, int]]) -> None:
    """Claim the memory that arrays view, for bases that no adapter understands."""
    for lender, address, nbytes in loans:
        if not scene.heap.is_described(lender):
            scene.claim(lender, "cpu", address, nbytes, "unknown", exact=False)


def resolve_claims(scene: Scene) -> None:
    if not scene.claims:
        return
    mappings = scene.mappings
    by_device: dict[str, list[Claim]] = defaultdict(list)
    for claim in scene.claims:
        if claim.device == "cpu" and (first := mappings.canonical(claim.address)) != claim.address:
            claim = claim._replace(address=first)
        by_device[claim.device].append(claim)

    lenders = list(_lenders(scene))
    for device, claims in by_device.items():
        overlaps = _overlaps(claims)
        starts = array("Q", (overlap.start for overlap in overlaps))
        ends = array("Q", (overlap.end for overlap in overlaps))
        for index, node, address, nbytes in scene.heap.owners_within(device, starts, ends):
            overlaps[index].owner = node
            if scene.heap.unexplained_count(node):
                overlaps[index].lenders.append((node, address, nbytes))
        for node, lender_device, address, nbytes in lenders:
            index = bisect_right(ends, address) if lender_device == device else len(overlaps)
            while index < len(overlaps) and starts[index] < address + nbytes:
                overlaps[index].lenders.append((node, address, nbytes))
                index += 1
        for overlap in overlaps:
            _resolve(scene, overlap, mappings)


def _lenders(scene: Scene) -> Iterator[tuple[int, str, int, int]]:
    heap = scene.heap
    for node in heap.unexplained_nodes():
        address, nbytes = scene.memory.span_of_node(node)
        if nbytes:
            yield node, "cpu", address, nbytes
    for claim in scene.claims:
        if claim.exact and heap.unexplained_count(claim.node):
            yield claim.node, claim.device, claim.address, claim.nbytes
    yield from scene.gather(lambda adapter: adapter.lenders())


def _overlaps(claims: list[Claim]) -> list[_Overlap]:
    overlaps: list[_Overlap] = []
    for claim in sorted(claims, key=attrgetter("address")):
        end = claim.address + claim.nbytes
        if overlaps and claim.address < overlaps[-1].end:
            overlaps[-1].claims.append(claim)
            overlaps[-1].end = max(overlaps[-1].end, end)
        else:
            overlaps.append(_Overlap(claim.address, end, [claim]))
    return overlaps


def _resolve(scene: Scene, overlap: _Overlap, mappings: Mappings) -> None:
    heap = scene.heap
    buffer = _new_buffer(scene, overlap, mappings) if overlap.owner is None else overlap.owner
    if overlap.owner is None and all(claim.leak for claim in overlap.claims):
        heap.add_unexplained(overlap.claims[0].node, 1)

    starting_at = {address: node for node, address, _ in overlap.lenders}
    for claim in overlap.claims:
        lender = None if claim.settled or claim.leak else _lender_for(claim, overlap, starting_at)
        if lender is not None:
            heap.explain(lender)
            heap.link(claim.node, lender, "", _BY_ADDRESS)
        if overlap.owner is None:
            heap.link(claim.node, buffer, "", _BY_ADDRESS)
        elif lender is None and not claim.settled:
            # Every reference to the owner is accounted for, so this only looks at its memory.
            heap.link(claim.node, buffer, "", _BY_ADDRESS | BORROWED)


def _new_buffer(scene: Scene, overlap: _Overlap, mappings: Mappings) -> int:
    heap, nbytes = scene.heap, overlap.end - overlap.start
    widest = max(overlap.claims, key=attrgetter("nbytes", "exact"))
    exact = widest.exact and widest.nbytes == nbytes
    mapped = widest.device == "cpu" and mappings.is_file(overlap.start)
    buffer = heap.virtual(_BUFFER)
    heap.own(
        buffer, heap.origin(widest.device, widest.library, exact, mapped), overlap.start, nbytes
    )
    if mapped:
        _add_pages(scene, overlap, buffer, widest.library)
    return buffer


def _add_pages(scene: Scene, overlap: _Overlap, mapping: int, library: str) -> None:
    """Weights are often loaded from one mapping, and training then turns them into memory.

    Each tensor has its own share of the pages, but any of them keeps all the shares.
    """
    heap, pages = scene.heap, FilePages(overlap.start, overlap.end)

    def add(copied: int, cached: int, address: int, users: list[int]) -> None:
        nodes = []
        if copied:
            nodes.append(heap.virtual(_BUFFER))
            heap.own(nodes[-1], heap.origin("cpu", library), address, copied)
        if cached:
            nodes.append(heap.virtual(_PAGES))
            heap.estimate(nodes[-1], cached)
        for node in nodes:
            step, flags = (".<the rest of its mapping>", DETOUR) if users else ("", 0)
            heap.link(mapping, node, step, HIDDEN | VIEW | flags)
            for user in users:
                heap.link(user, node, "", _BY_ADDRESS)

    whole = overlap.start, overlap.end
    copied, cached = pages.copied_bytes(*whole), pages.cached_bytes(*whole)
    parts = [claim for claim in overlap.claims if claim.nbytes < overlap.end - overlap.start]
    for part in _overlaps(parts):
        own = pages.copied_bytes(part.start, part.end), pages.cached_bytes(part.start, part.end)
        add(*own, part.start, [claim.node for claim in part.claims])
        copied, cached = copied - own[0], cached - own[1]
    add(copied, cached, overlap.start, [])


def _lender_for(claim: Claim, overlap: _Overlap, starting_at: dict[int, int]) -> int | None:
    """The array that a native reference on the claimant's behalf most likely points to."""
    if starting_at.get(claim.address, claim.node) != claim.node:
        return starting_at[claim.address]
    covering = [
        (nbytes, node)
        for node, address, nbytes in overlap.lenders
        if node != claim.node and address <= claim.address < address + nbytes
    ]
    return min(covering)[1] if covering else None
