"""The areas of a treemap of all buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorscope._native.graph.numbers import Numbers
from tensorscope.analysis.ledger import Ledger

_MAPPED_HOLDERS = 16
_TILES_PER_HOLDER = 12


class Tile(NamedTuple):
    group: str
    holder: int | None
    shared: bool
    path: str
    detail: str
    nbytes: int


def tiles_of(ledger: Ledger) -> list[Tile]:
    """Each buffer is in one tile, which names all of its holders, so that areas add up."""
    tiles, unclaimed = [], ledger.buffers
    holders = sorted(ledger.holders, key=lambda holder: -ledger.held[holder])
    for holder in holders[:_MAPPED_HOLDERS]:
        reach = ledger.reach(holder)
        claimed, unclaimed = reach.among(unclaimed), reach.among(unclaimed, False)
        if claimed:
            others = ledger.surviving(ledger.edges_from([holder]))
            for shared in (False, True):
                tiles += _holders_tiles(ledger, holder, others.among(claimed, shared), shared)
    if nbytes := ledger.total(unclaimed):
        tiles.append(Tile("smaller holders", None, False, "", "", nbytes))
    return tiles


def _holders_tiles(ledger: Ledger, holder: int, buffers: Numbers, shared: bool) -> list[Tile]:
    found = ledger.trails(buffers, holder) if buffers else []

    def tile(members: Sequence[int], path: str, detail: str, nbytes: int) -> Tile:
        keepers = ledger.named([holder, *ledger.holders_of(members)] if shared else [holder])
        names = [str(keeper) for keeper in keepers]
        group = " + ".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2:,} more"])
        return Tile(group, holder, shared, path, detail, nbytes)

    shown, rest = found[:_TILES_PER_HOLDER], found[_TILES_PER_HOLDER:]
    tiles = [tile(each.members, each.summary, each.description, each.nbytes) for each in shown]
    if rest:
        members = [member for trail in rest for member in trail.members]
        nbytes = sum(trail.nbytes for trail in rest)
        tiles.append(tile(members, f"{len(rest):,} more paths", "", nbytes))
    return tiles
