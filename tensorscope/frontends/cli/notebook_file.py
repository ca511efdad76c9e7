"""The code of a notebook, in whichever version of the format it was saved.

nbformat would validate outputs and metadata too, and a flaw in those is no reason not to run.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from tensorscope.errors import UsageError
from tensorscope.model.archive.files import open_for_reading

_NEWEST_VERSION = 4
# A cell's code has the first name in version 4, the second in 2 and 3, and the last in 1.
_SOURCE_NAMES = ("source", "input", "code")
_CELL_TYPES = {"code", "markdown", "raw", "heading", "html", "plaintext", "text"}


class Cell(NamedTuple):
    source: str
    may_raise: bool


def read_code_cells(path: Path) -> list[Cell]:
    """Those that are neither empty nor tagged to be skipped."""
    content = _read_json(path)
    version = content.get("nbformat", 1)
    if type(version) is int and version > _NEWEST_VERSION:
        raise UsageError(
            f"{path} is in nbformat {version}, and {_NEWEST_VERSION} is the newest known."
        )
    try:
        found = [cell for sheet in content.get("worksheets", [content]) for cell in sheet["cells"]]
        unknown = {cell["cell_type"] for cell in found} - _CELL_TYPES
        cells = [
            Cell(_source(cell, version), "raises-exception" in _tags(cell))
            for cell in found
            if cell["cell_type"] == "code" and "skip-execution" not in _tags(cell)
        ]
    except (KeyError, TypeError):
        raise UsageError(f"{path} is not a notebook, as its cells are malformed.") from None
    for name in sorted(map(ascii, unknown)):  # The format allows new types, which may hold code.
        print(f"Cells of the unknown type {name} are left out.", file=sys.stderr)
    return [cell for cell in cells if cell.source.strip()]


def _read_json(path: Path) -> dict[str, Any]:
    with open_for_reading(path) as file:
        try:
            content = json.loads(file.read())  # from bytes, it allows a byte-order mark
        except UnicodeDecodeError as error:
            raise UsageError(
                f"{path} is not a notebook: byte {error.start} is not UTF-8."
            ) from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is not a notebook, as it is not JSON: {error}.") from None
    if not isinstance(content, dict) or content.keys().isdisjoint(("cells", "worksheets")):
        raise UsageError(f"{path} is JSON, but not a notebook.")
    return content


def _source(cell: dict[str, Any], version: object) -> str:
    source = next((cell[name] for name in _SOURCE_NAMES if name in cell), "")
    if not isinstance(source, str):
        # Version 2 stores lines without their ends, and so did the first writers of version 3.
        lacks_ends = version in (2, 3) and not any("\n" in line for line in source)
        source = ("\n" if lacks_ends else "").join(source)
    return re.sub(r"\r\n?", "\n", source).removeprefix("\ufeff")


def _tags(cell: dict[str, Any]) -> list[object]:
    metadata = cell.get("metadata")
    tags = metadata.get("tags") if isinstance(metadata, dict) else None
    return tags if isinstance(tags, list) else []
