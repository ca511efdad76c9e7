"""The report of a snapshot: the process's totals, then its holders."""

from tensorscope.analysis.overview import Bar, Overview, Row
from tensorscope.model.units import format_bytes, plural
from tensorscope.render.document import Block, Break, Column, Span, Table, muted, paragraph, strong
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


def overview_blocks(overview: Overview, limit: int) -> list[Block]:
    rows = overview.rows(limit)
    blocks: list[Block] = [*map(_total, overview.bars), Break()]
    if rows:
        blocks.append(Table(_COLUMNS, [_cells(row) for row in rows]))
    elif not overview.holder_count:
        blocks.append(paragraph("No variable holds a buffer."))
    if omitted := overview.holder_count - len(rows):
        blocks.append(paragraph(muted(f"  and {plural(omitted, 'smaller holder')}")))
    if hint := overview.hint(limit):
        blocks.append(paragraph(*prose(hint, "muted")))
    told = {row.tells for row in rows}
    findings = [finding for finding in overview.findings if finding not in told]
    blocks += finding_blocks(findings[:_SHOWN_FINDINGS])
    if more := len(findings[_SHOWN_FINDINGS:]):
        blocks.append(paragraph(muted(f"and {plural(more, 'smaller finding')}")))
    return blocks


def _cells(row: Row) -> list[str | Span]:
    sizes = format_bytes(row.held, exact=row.exact), format_bytes(row.frees)
    remedy = Span(row.advice) if row.advice else row.fix
    return [*sizes, str(row.holder), row.why, remedy, str(row.site or "")]


def _total(bar: Bar) -> Block:
    size, total = format_bytes(bar.buffers, exact=bar.exact), format_bytes(bar.total)
    if bar.place == "files":
        return paragraph(muted(f"{size} mapped from files, not counted below"))
    if bar.place != "cpu":
        reserved = f", {format_bytes(bar.total - bar.free)} allocated of {total} reserved"
        return paragraph(strong(bar.place), f": {size} in buffers{reserved * bar.has_allocator}")
    if bar.untouched:
        parts = f", and {size} in buffers, some of it untouched or swapped out"
    else:
        parts = f" = {size} in buffers + {format_bytes(bar.other)} Python and libraries"
        parts += f" + {format_bytes(bar.free)} free in the allocator" if bar.free else ""
    return paragraph(strong(f"{total} resident"), parts)
