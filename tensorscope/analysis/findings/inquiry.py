"""What the rules of the catalogue share: what-if searches, and the form of their answers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tensorscope._native.graph.numbers import Numbers
from tensorscope.analysis.findings.fixes import Fix, free
from tensorscope.analysis.ledger import Ledger, numbers
from tensorscope.analysis.trails import Trail
from tensorscope.model.findings import OUT, TRACEBACK, Finding

# Less is not worth the reader's attention.
SMALLEST = 1_000_000

Weigh = Callable[[Numbers], int]


@dataclass(frozen=True, slots=True)
class Suspect:
    finding: Finding
    summary: str  # a few words for the holder's row in the overview
    advice: str  # as short; it stands in for a fix where there is no safe code
    holders: Sequence[int]  # whose rows it explains
    buffers: Numbers
    releases: Sequence[str]  # the kinds of `free`, if that is the fix


@dataclass(frozen=True, slots=True)
class Case:
    """Buffers that some holders keep for one reason, and those holders' paths to the reason."""

    holders: list[int]
    buffers: Numbers
    nbytes: int
    trails: list[Trail]
    weigh: Weigh | None = None  # for a case that has other nodes among its buffers

    @property
    def count(self) -> int:
        return len({node for trail in self.trails for node in trail.members})

    @property
    def where(self) -> str:
        return quoted_list([trail.summary for trail in self.trails])


def quoted_list(texts: Sequence[str]) -> str:
    names = [f"`{text}`" for text in dict.fromkeys(texts)]
    if len(names) > 3:
        names[2:] = [f"{len(names) - 2:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


class Inquiry:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.heap = ledger.heap
        # The buffers that are alive for a reason that no rule has given yet.
        self.unblamed = self.ledger.surviving().among(self.ledger.buffers)

    def blame(self, buffers: Numbers) -> None:
        blamed = set(buffers)
        self.unblamed = numbers(node for node in self.unblamed if node not in blamed)

    def freed_by_cutting(self, edges: Iterable[int], buffers: Numbers | None = None) -> Numbers:
        candidates = self.unblamed if buffers is None else buffers
        return self.ledger.surviving(edges).among(candidates, False)

    def cases(self, buffers: Numbers, gates: Numbers, weigh: Weigh | None = None) -> Iterator[Case]:
        """Split buffers among the groups of holders that share them.

        `gates` are the nodes through which they are held. Each case has the trails to those.
        """
        ledger, total = self.ledger, weigh or self.ledger.total
        if total(buffers) < SMALLEST:
            return
        leading = ledger.leading_to(buffers)
        groups: list[tuple[list[int], set[int]]] = []
        for holder in ledger.holders_of(buffers):
            share = ledger.reach(holder).among(buffers)
            if holder == self.heap.garbage or total(share) < SMALLEST // 10:
                continue
            holders, nodes = [holder], set(share)
            for other in [group for group in groups if not nodes.isdisjoint(group[1])]:
                groups.remove(other)
                holders, nodes = other[0] + holders, other[1] | nodes
            groups.append((holders, nodes))

        for holders, nodes in groups:
            share = numbers(node for node in buffers if node in nodes)
            trails = [
                trail
                for holder in holders
                for trail in self.ledger.trails(gates, holder, within=leading, stops=gates)
            ]
            if trails and total(share) >= SMALLEST:
                yield Case(holders, share, total(share), trails, weigh)

    def proven(self, fixes: Sequence[Fix | None], case: Case) -> str | None:
        """The code of these fixes, if the graph shows that together they free the case's bytes."""
        known = [fix for fix in fixes if fix is not None]
        if known and (shell := self._shell_fixes(case)) and not self._frees(known, case):
            known += shell
        lines = list(dict.fromkeys(line for fix in known for line in fix.lines))
        return "\n".join(lines) if 0 < len(lines) <= 8 and self._frees(known, case) else None

    def _frees(self, fixes: Sequence[Fix], case: Case) -> bool:
        freed = self.freed_by_cutting(chain.from_iterable(fix.cuts for fix in fixes), case.buffers)
        return (case.weigh or self.ledger.total)(freed) >= 0.98 * case.nbytes

    def _shell_fixes(self, case: Case) -> list[Fix]:
        """After an interrupted cell, the traceback usually has whatever the variables have."""
        holders = [node for node in case.holders if self.heap.holders[node] in (OUT, TRACEBACK)]
        kinds = [holder.kind for holder in self.ledger.named(holders)]
        return [Fix([free(self.heap, *kinds)], self.ledger.edges_from(holders))] if kinds else []

    def suspect(
        self,
        kind: str,
        case: Case,
        *,
        cause: str,
        summary: str,
        advice: str,
        fix: str | None = None,
        releases: Sequence[str] = (),
        nbytes: int | None = None,
        culprits: Sequence[int] = (),
    ) -> Suspect:
        fix = fix or (free(self.heap, *releases) if releases else None)
        finding = Finding(
            kind=kind,
            message=cause if fix else f"{cause.removesuffix('.')}; {advice}.",
            nbytes=case.nbytes if nbytes is None else nbytes,
            holders=self.ledger.named(case.holders),
            site=self.ledger.site_of(case.buffers[0]) if case.buffers else None,
            fix=fix,
        )
        return Suspect(finding, summary, advice, culprits or case.holders, case.buffers, releases)
