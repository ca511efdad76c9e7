"""The answer of `inplace`."""

from __future__ import annotations

from dataclasses import dataclass

from tensorscope.model.findings import Path
from tensorscope.model.writes import Affected, Strip, Verdict
from tensorscope.render.document import Block, Listing, code, paragraph, strong
from tensorscope.render.findings import prose
from tensorscope.results.base import Result


@dataclass(frozen=True, repr=False)
class Inplace(Result):
    """What a write would do. `reusable` says that the buffer has no other owner, so that it could
    be donated; otherwise `blockers` are the references in the way.
    """

    statement: str
    verdict: Verdict
    reasons: tuple[str, ...]
    affected: tuple[Affected, ...]
    fix: str | None
    reusable: bool
    blockers: tuple[Path, ...]
    notes: tuple[str, ...]
    _strips: tuple[Strip, ...]

    def _report(self) -> list[Block]:
        first, *others = self.reasons
        blocks: list[Block] = [paragraph(strong(self.verdict), ": ", *prose(first))]
        blocks += [paragraph("  also: ", *prose(reason)) for reason in others]
        if self.fix and "\n" in self.fix:
            blocks += [paragraph("fix:"), Listing(self.fix)]
        elif self.fix:
            blocks.append(paragraph("fix: ", code(self.fix)))
        if self.reusable:
            blocks.append(
                paragraph(*prose("The buffer has no other owner, so it could be donated.", "muted"))
            )
        elif self.blockers and not self.affected:
            names = ", ".join(f"`{path.summary}`" for path in self.blockers[:5])
            blocks.append(paragraph(*prose(f"The buffer is also held by {names}.", "muted")))
        return blocks
