"""The result of watching an array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from tensorscope.model.units import format_bytes, plural
from tensorscope.model.writes import WatchedWrite, WatchOutcome
from tensorscope.render.document import Block, Column, Table, muted, paragraph
from tensorscope.render.findings import prose
from tensorscope.results.base import Result, plain

if TYPE_CHECKING:
    from tensorscope.browser.protocol import Source

_SHOWN = 30
_LONGEST_NAME = 48
_ROUGH = "A bar and its size are about where a line wrote, which may be far more than it changed."


@dataclass(frozen=True, repr=False, eq=False)
class Watch(Result):
    """The lines that wrote to an array's bytes. It is complete when the block ends."""

    _outcome: Callable[[], WatchOutcome]

    @property
    def writes(self) -> tuple[WatchedWrite, ...]:
        """In the order of their first writes. Each has a `site`, and how many `times` it wrote."""
        return self._outcome().writes

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        outcome = self._outcome()
        doubts = [_doubt(write) for write in outcome.writes[:_SHOWN] if write.rivals]
        return (*doubts, *outcome.notes)

    def to_dict(self) -> dict[str, Any]:
        return {"writes": plain(self.writes), "notes": list(self.notes)}

    def _source(self) -> Source:
        from tensorscope.browser.protocol import Source
        from tensorscope.browser.views.buffer_map import watch_view

        outcome = self._outcome()
        sentences = [*map(_sentence, outcome.writes[:_SHOWN]), *_rest(outcome)]
        notes = (_ROUGH, *self.notes) if outcome.writes else self.notes
        return Source(watch_view(outcome, sentences), notes)

    def _report(self) -> list[Block]:
        outcome = self._outcome()
        target = f"{outcome.target} ({format_bytes(outcome.nbytes)})"
        if not outcome.writes:
            return [paragraph(*prose(f"No write to {target} was seen."))]
        lines = {(each.site.file, each.site.line) for each in outcome.writes}
        columns = [Column("times", numeric=True), Column("line"), Column("written in")]
        rows = [(f"{w.times:,}", str(w.site), _function(w)) for w in outcome.writes[:_SHOWN]]
        headline = paragraph(*prose(f"{plural(len(lines), 'line')} wrote to {target}:"))
        return [headline, Table(columns, rows), *(paragraph(muted(t)) for t in _rest(outcome))]


def _function(write: WatchedWrite) -> str:
    names = [write.site.function or ""]
    if write.inside is not None:
        names[0] += f" ({PurePath(write.inside.file or '').name} line {write.inside.line})"
    if (native := write.native_function) and len(native) <= _LONGEST_NAME:
        names.append(f"native {native}")
    return ", ".join(filter(None, names)).strip()


def _sentence(write: WatchedWrite) -> str:
    times = "once" if write.times == 1 else f"{write.times:,} times"
    return f"{write.site} wrote {times}" + (f", in {name}" if (name := _function(write)) else "")


def _rest(outcome: WatchOutcome) -> list[str]:
    hidden = len(outcome.writes) - _SHOWN
    return [f"and {hidden:,} more, which `.writes` lists"] if hidden > 0 else []


def _doubt(write: WatchedWrite) -> str:
    others = ", ".join(map(str, write.rivals[:3]))
    return (
        f"Another thread was at {others}, and may have made a write that counts for {write.site}."
    )
