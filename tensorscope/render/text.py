"""Draw a report for a terminal."""

from collections.abc import Iterable, Iterator, Sequence

from tensorscope.render.document import Block, Break, Listing, Paragraph, Span, Table, printable

_GAP = "   "


def to_text(blocks: Iterable[Block]) -> str:
    return "\n".join(line for block in blocks for line in _lines(block))


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Break():
            yield ""
        case Paragraph(spans):
            yield "".join(map(_span, spans))
        case Listing(code):
            yield from (f"    {printable(line)}" for line in code.split("\n"))
        case Table():
            yield from _table_lines(block)


def _span(span: Span) -> str:
    return f"`{printable(span.text)}`" if span.style == "name" else printable(span.text)


def _table_lines(table: Table) -> Iterator[str]:
    used = table.used_columns()
    titles: list[Sequence[str | Span]] = [[column.title for column in table.columns]] * table.header
    rows = [[printable(str(row[i])) for i in used] for row in [*titles, *table.rows]]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if table.columns[i].numeric else cell.ljust(width)
            for i, cell, width in zip(used, row, widths, strict=True)
        )
        yield f"  {_GAP.join(cells)}".rstrip()
