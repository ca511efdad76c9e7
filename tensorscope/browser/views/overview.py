"""A snapshot at a glance: the process's memory, its holders, a treemap and the findings."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscope._native.graph.numbers import Numbers
from tensorscope.analysis.findings import Suspect
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.overview import overview
from tensorscope.analysis.trails import Trails
from tensorscope.browser.protocol import Json, finding_json
from tensorscope.model.graph import Row

_SEARCHABLE_ROWS = 200
_MOST_FINDINGS = 30
_MAPPED_HOLDERS = 16
_TILES_PER_HOLDER = 12


def overview_view(trails: Trails, suspects: Sequence[Suspect], shown_rows: int) -> Json:
    ledger = trails.ledger
    rows, omitted = overview(trails, suspects, max(shown_rows, _SEARCHABLE_ROWS))
    return {
        "kind": "overview",
        "resident": ledger.heap.process.resident_bytes,
        "bufferCount": len(ledger.buffers),
        "bars": _bars(ledger),
        "rows": [_row(ledger, row) for row in rows],
        "shownRows": shown_rows,
        "omittedRows": omitted,
        "tiles": _tiles(trails),
        "findings": [finding_json(suspect.finding) for suspect in suspects[:_MOST_FINDINGS]],
        "omittedFindings": len(suspects[_MOST_FINDINGS:]),
    }


def _row(ledger: Ledger, row: Row) -> Json:
    return {
        "holder": ledger.nodes_of(row.holder)[0],
        "name": row.holder.name,
        "kind": row.holder.kind,
        "held": row.held,
        "frees": row.frees,
        "exact": row.exact,
        "why": row.why,
        "fix": row.fix,
    }


def _bars(ledger: Ledger) -> list[Json]:
    """What the memory of each device is made of, the host's first."""
    process, amounts = ledger.heap.process, ledger.amounts_by_place()

    def bar(place: str, total: int, other: int = 0, free: int = 0) -> Json:
        figures = {"total": total, "buffers": amounts[place].nbytes, "other": other, "free": free}
        return {"place": place, "exact": amounts[place].exact, **figures}

    remainder = ledger.heap.remainder(amounts["cpu"].nbytes)
    bars = {"cpu": bar("cpu", process.resident_bytes, *remainder)}
    for device in process.devices:
        reserved, allocated = device.reserved_bytes, device.allocated_bytes
        unseen = max(allocated - amounts[device.device].nbytes, 0)
        bars[device.device] = bar(device.device, reserved, unseen, reserved - allocated)
    others = sorted(amounts.keys() - bars.keys())
    return [*bars.values(), *(bar(place, amounts[place].nbytes) for place in others)]


def _tiles(trails: Trails) -> list[Json]:
    """Each buffer is in one tile, which names all of its holders, so that areas add up."""
    ledger = trails.ledger
    tiles, unclaimed = [], ledger.buffers
    holders = sorted(ledger.holders, key=lambda holder: -ledger.held[holder])
    for holder in holders[:_MAPPED_HOLDERS]:
        reach = ledger.reach(holder)
        claimed, unclaimed = reach.among(unclaimed), reach.among(unclaimed, False)
        if claimed:
            others = ledger.surviving(ledger.edges_from([holder]))
            for shared in (False, True):
                tiles += _tiles_of(trails, holder, others.among(claimed, shared), shared)
    if nbytes := ledger.total(unclaimed):
        rest = {"group": "smaller holders", "holder": None, "shared": False}
        tiles.append({**rest, "path": "", "detail": "", "nbytes": nbytes})
    return tiles


def _tiles_of(trails: Trails, holder: int, buffers: Numbers, shared: bool) -> list[Json]:
    ledger = trails.ledger
    found = trails.to(buffers, holder) if buffers else []

    def tile(members: Sequence[int], path: str, detail: str, nbytes: int) -> Json:
        keepers = ledger.named([holder, *ledger.holders_of(members)] if shared else [holder])
        names = [str(keeper) for keeper in keepers]
        group = " + ".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2:,} more"])
        facts = {"path": path, "detail": detail, "nbytes": nbytes}
        return {"group": group, "holder": holder, "shared": shared, **facts}

    shown, rest = found[:_TILES_PER_HOLDER], found[_TILES_PER_HOLDER:]
    tiles = [tile(each.members, each.summary, each.description, each.nbytes) for each in shown]
    if rest:
        members = [member for trail in rest for member in trail.members]
        nbytes = sum(trail.nbytes for trail in rest)
        tiles.append(tile(members, f"{len(rest):,} more paths", "", nbytes))
    return tiles
