"""The view of a result that has none of its own: its report, with code that can be copied."""

from collections.abc import Iterable
from dataclasses import asdict

from tensorscope.browser.protocol import Json
from tensorscope.render.document import Block, Break, Listing, Paragraph, Table


def report_view(blocks: Iterable[Block]) -> Json:
    return {"kind": "report", "blocks": [_block(block) for block in blocks]}


def _block(block: Block) -> Json:
    match block:
        case Break():
            return {"type": "break"}
        case Paragraph(spans):
            return {"type": "paragraph", "spans": [asdict(span) for span in spans]}
        case Listing(code):
            return {"type": "listing", "code": code}
        case Table(columns, rows, header):
            used = block.used_columns()
            return {
                "type": "table",
                "header": header,
                "columns": [asdict(columns[index]) for index in used],
                "rows": [[str(row[index]) for index in used] for row in rows],
            }
