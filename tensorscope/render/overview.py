"""The report of a snapshot: the process's totals, then its holders."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tensorscope.model.findings import Finding
from tensorscope.model.graph import Amount, HeapGraph, Row
from tensorscope.model.units import format_bytes, plural
from tensorscope.render.document import Block, Break, Column, Table, muted, paragraph, strong
from tensorscope.render.findings import finding_blocks, prose

_SHOWN_FINDINGS = 10
_COLUMNS = (
    Column("held", numeric=True),
    Column("frees", numeric=True),
    Column("holder", "strong"),
    Column("why"),
    Column("fix", "code"),
    Column("allocated in", "muted"),
)


def overview_blocks(
    heap: HeapGraph,
    totals: Mapping[str, Amount],
    rows: Sequence[Row],
    omitted: int,
    findings: Sequence[Finding],
) -> list[Block]:
    blocks = [*_totals(heap, totals), Break()]
    if rows:
        cells = [
            [
                format_bytes(row.held, exact=row.exact),
                format_bytes(row.frees),
                str(row.holder),
                row.why,
                row.fix,
                str(row.site or ""),
            ]
            for row in rows
        ]
        blocks.append(Table(_COLUMNS, cells))
    elif not omitted:
        blocks.append(paragraph("No variable holds a buffer."))
    if omitted:
        blocks.append(paragraph(muted(f"  and {plural(omitted, 'smaller holder')}")))
    if heap.has_magics and not heap.is_tracking and any(map(_lacks_site, rows)):
        hint = "To see the line that allocated each buffer, run `%track on` before allocating."
        blocks.append(paragraph(*prose(hint, "muted")))
    blocks += finding_blocks(findings[:_SHOWN_FINDINGS])
    if len(findings) > _SHOWN_FINDINGS:
        more = plural(len(findings) - _SHOWN_FINDINGS, "smaller finding")
        blocks.append(paragraph(muted(f"and {more}")))
    return blocks


def _lacks_site(row: Row) -> bool:
    return row.site is None and row.held >= 1_000_000


def _totals(heap: HeapGraph, totals: Mapping[str, Amount]) -> list[Block]:
    def size(place: str) -> str:
        return format_bytes(totals[place].nbytes, exact=totals[place].exact)

    resident = heap.process.resident_bytes
    other, free = heap.remainder(totals["cpu"].nbytes)
    if other < sum(heap.first_object_bytes):
        parts = f", and {size('cpu')} in buffers, some of it untouched or swapped out"
    else:
        parts = f" = {size('cpu')} in buffers + {format_bytes(other)} Python and libraries"
        parts += f" + {format_bytes(free)} free in the allocator" if free else ""
    blocks: list[Block] = [paragraph(strong(f"{format_bytes(resident)} resident"), parts)]

    allocators = {device.device: device for device in heap.process.devices}
    for device in sorted(totals.keys() - {"cpu", "files"}):
        line = f": {size(device)} in buffers"
        if device in allocators:
            line += f", {format_bytes(allocators[device].allocated_bytes)} allocated"
            line += f" of {format_bytes(allocators[device].reserved_bytes)} reserved"
        blocks.append(paragraph(strong(device), line))
    if "files" in totals:
        blocks.append(paragraph(muted(f"{size('files')} mapped from files, not counted below")))
    return blocks
