"""Draw a report as HTML with no script and no style sheet, so that it survives any sanitiser."""

from collections.abc import Iterable
from html import escape

from tensorscope.render.document import (
    Block,
    Break,
    Column,
    Listing,
    Paragraph,
    Span,
    Style,
    Table,
    printable,
)

_MARKUP: dict[Style, str] = {
    "plain": "{}",
    "code": "<code>{}</code>",
    "name": "<code>{}</code>",
    "strong": "<strong>{}</strong>",
    "muted": '<span style="opacity:0.7">{}</span>',
}


def to_html(blocks: Iterable[Block]) -> str:
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_block, blocks))}</div>'


def _block(block: Block) -> str:
    match block:
        case Break():
            return '<div style="height:0.4em"></div>'
        case Paragraph(spans):
            content = "".join(_styled(span.text, span.style) for span in spans)
            return f'<p style="margin:0.3em 0">{content}</p>'
        case Listing(code):
            lines = "\n".join(escape(printable(line)) for line in code.split("\n"))
            return f'<pre style="margin:0.3em 0 0.3em 1.5em"><code>{lines}</code></pre>'
        case Table():
            return _table(block)


def _styled(text: str, style: Style) -> str:
    return _MARKUP[style].format(escape(printable(text))) if text else ""


def _table(table: Table) -> str:
    used = [(i, table.columns[i]) for i in table.used_columns()]
    head = "".join(_cell("th", column, escape(column.title)) for _, column in used)
    rows = (
        "".join(_cell("td", column, _content(row[i], column)) for i, column in used)
        for row in table.rows
    )
    return (
        '<table style="margin:0.3em 0;table-layout:auto">'
        + (f"<thead><tr>{head}</tr></thead>" if table.header else "")
        + f"<tbody>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbody></table>"
    )


def _content(cell: str | Span, column: Column) -> str:
    return _styled(str(cell), cell.style if isinstance(cell, Span) else column.style)


def _cell(tag: str, column: Column, content: str) -> str:
    layout = "text-align:right;white-space:nowrap" if column.numeric else "text-align:left"
    return f'<{tag} style="{layout};vertical-align:top">{content}</{tag}>'
