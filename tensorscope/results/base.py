"""What every result has: notes, text, rich display and a JSON-ready form."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from tensorscope.render.document import Block, muted, paragraph
from tensorscope.render.html import to_html
from tensorscope.render.text import to_text


class Result(ABC):
    """Subclasses are frozen dataclasses, declared with `repr=False`, that have `notes`."""

    notes: tuple[str, ...]

    @abstractmethod
    def _report(self) -> list[Block]:
        """The report, without its notes."""

    def to_dict(self) -> dict[str, Any]:
        """The public attributes, as data that `json.dumps` accepts."""
        return plain_fields(self)

    def _blocks(self) -> list[Block]:
        return [*self._report(), *(paragraph(muted(f"note: {note}")) for note in self.notes)]

    def __repr__(self) -> str:
        return to_text(self._blocks())

    def _repr_html_(self) -> str:
        return to_html(self._blocks())


def plain_fields(record: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(record))
    return {name: plain(getattr(record, name)) for name in names if not name.startswith("_")}


def plain(value: Any) -> Any:
    """Dataclasses as dicts and tuples as lists, all the way down."""
    if isinstance(value, Result):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return plain_fields(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return value
