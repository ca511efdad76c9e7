"""From the facts about a write to its verdict: who would see it, and what else holds the buffer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from tensorscope._native.graph import weights
from tensorscope._native.graph.numbers import Numbers
from tensorscope._native.graph.paths import Reach
from tensorscope.analysis.expressions import Hop, hops_of, summarise, write
from tensorscope.analysis.ledger import Ledger, numbers
from tensorscope.analysis.why import release_steps
from tensorscope.model.findings import NATIVE, Holder, Path
from tensorscope.model.graph import BORROWED, LEAF_STEP, NO_POSITION, PACKAGED, VIEW, Role
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import PRECEDENCE, Affected, Lane, Reason, Strip, Verdict, WriteFacts

_MOST_PER_HOLDER = 50
_MOST_REASONS = 20
_MOST_BLOCKERS = 20
_MOST_LANES = 24


@dataclass(frozen=True, slots=True)
class Answer:
    verdict: Verdict
    reasons: tuple[str, ...]
    affected: tuple[Affected, ...]
    fix: str | None
    reusable: bool
    blockers: tuple[Path, ...]
    strips: tuple[Strip, ...]


class _Sighting(NamedTuple):
    """A path by which a holder would notice the write."""

    holder: int
    edges: Sequence[int]
    node: int


def judge(ledger: Ledger, facts: WriteFacts) -> Answer:
    return _Judgement(ledger, facts).answer()


class _Judgement:
    def __init__(self, ledger: Ledger, facts: WriteFacts) -> None:
        self._ledger, self._facts = ledger, facts
        self._heap, self._graph = ledger.heap, ledger.graph
        self._named = [
            edge for pair in pairwise(facts.named) for edge in self._edges_between(*pair)
        ]
        # A graph only accumulates into its leaves, and a frame's copy of its locals is the frame's.
        self._ignored = list(ledger.edges_with_step(LEAF_STEP))
        if facts.caller is not None:
            self._ignored += [
                e for e in self._graph.edges(facts.caller) if self._step(e) == ".f_locals"
            ]
        self._unlisted = 0
        self._shares_container = False

    def answer(self) -> Answer:
        facts = self._facts
        buffers = self._buffers()
        sightings = list(self._sightings())
        blockers = self._blockers(buffers)
        reasons = [*facts.reasons, *self._sharing(sightings), *self._opacity(buffers)]
        reasons += self._copying(blockers)
        reasons.sort(key=lambda reason: PRECEDENCE.index(reason.verdict))
        verdict = reasons[0].verdict if reasons else "safe"
        if verdict in ("forbidden", "copies"):
            # What was unproven about writing in place no longer matters.
            reasons = [reason for reason in reasons if reason.verdict != "unknown"]
        doubts = any(reason.verdict in ("unknown", "forbidden") for reason in reasons)
        return Answer(
            verdict=verdict,
            reasons=tuple(reason.text for reason in reasons) or (self._why_safe(),),
            affected=tuple(map(self._affected, sightings)),
            fix=self._fix(verdict),
            reusable=bool(buffers) and not (blockers or doubts) and self._ledger.are_exact(buffers),
            blockers=tuple(blockers),
            strips=tuple(self._strips()),
        )

    # The path that the statement names

    def _step(self, edge: int) -> str:
        heap = self._heap
        step, position = heap.steps[heap.edge_steps[edge]], heap.edge_positions[edge]
        return step if position == NO_POSITION else f"{step}[{position}]"

    def _edges_between(self, start: tuple[int, str], end: tuple[int, str]) -> list[int]:
        (source, _), (target, step) = start, end
        graph = self._graph
        if source == self._facts.caller:
            # A frame's other variables are other references. A borrowed argument has no edge.
            cell = step.replace(".f_locals", ".<cells>")
            return [edge for edge in graph.edges(source) if self._step(edge) in (step, cell)]
        reach = Reach(
            graph, [source], BORROWED, within=self._ledger.leading_to([target]), stops=[target]
        )
        if source == target or target not in reach:
            return []
        path = reach.path(target)
        # Of several references from one container, take the one that the statement names.
        edges, sources, _ = weights.edges_to(graph, [target], BORROWED)
        spellings = (step, f"[{step[1:]!r}]")
        parent = graph.source(path[-1])
        named = (
            e
            for e, s in zip(edges, sources, strict=True)
            if s == parent and self._step(e) in spellings
        )
        return [*path[:-1], next(named, path[-1])]

    # Who would notice

    def _exposures(self, nodes: Iterable[int]) -> dict[int, list[int]]:
        """By source, the edges through which an alias can be used. A view's base cannot."""
        facts = self._facts
        exposures: dict[int, list[int]] = defaultdict(list)
        ignored = set(self._ignored)
        for edge, source, target in zip(
            *weights.edges_to(self._graph, nodes, VIEW | BORROWED), strict=True
        ):
            alias = facts.aliases.get(target)
            only_saved = (
                alias is not None and alias.same_version and alias.nbytes == 0 and not alias.fragile
            )
            if edge not in ignored and (not only_saved or self._is_saved(edge, source)):
                exposures[source].append(edge)
        return exposures

    def _is_saved(self, edge: int, source: int) -> bool:
        """Whether autograd checks the version of what this edge leads to."""
        kind, step = self._heap.kind(source), self._step(edge)
        return kind.role is Role.AUTOGRAD and "saved" in step and "packed" not in step

    def _sightings(self) -> Iterator[_Sighting]:
        exposures = self._exposures(self._facts.aliases)
        sources = numbers(exposures)
        leading = Reach(self._ledger.reverse, sources, 0)
        # Nothing can look at an unreachable cycle, and what native code sees is not known.
        for holder in self._ledger.holders[:-3]:
            edges = (
                exposures.get(holder, ()) if self._heap.holders[holder].kind == "variable" else ()
            )
            if edges and edges[0] not in self._named:
                yield _Sighting(holder, edges, self._graph.target(edges[0]))
            elif holder in leading:
                yield from self._sightings_by(holder, exposures, sources, leading)

    def _sightings_by(
        self, holder: int, exposures: dict[int, list[int]], sources: Numbers, leading: Reach
    ) -> Iterator[_Sighting]:
        """The target's own arrays count only if reached by another path than the named one."""
        graph, own = self._graph, self._facts.own
        skip = self._ledger.skip_for(holder) & PACKAGED
        seen: set[int] = set()
        cuts: list[list[int]] = [[edge] for edge in reversed(self._named)]
        for attempt, cut in enumerate([*cuts, []]):
            reach = Reach(graph, [holder], skip, within=leading, cut=[*cut, *self._ignored])
            for source in reach.among(sources):
                for edge in exposures[source]:
                    node = graph.target(edge)
                    if node in seen or edge in cut or (node in own and cuts and not cut):
                        continue
                    seen.add(node)
                    self._shares_container |= attempt > 0 and node in own
                    if len(seen) > _MOST_PER_HOLDER:
                        self._unlisted += 1
                    else:
                        yield _Sighting(holder, [*reach.path(source), edge], node)

    def _hops(self, edges: Sequence[int]) -> list[Hop]:
        """Up to the first table, whose insides mean nothing to its user."""
        hops = hops_of(self._heap, edges)
        tables = (index for index, hop in enumerate(hops, 1) if hop.target.role is Role.TABLE)
        return hops[: next(tables, len(hops))]

    def _affected(self, sighting: _Sighting) -> Affected:
        edges = sighting.edges
        expression = self._step(edges[0]) if len(edges) == 1 else write(self._hops(edges))
        nbytes = self._facts.aliases[sighting.node].nbytes
        return Affected(self._heap.holders[sighting.holder], expression, nbytes or 0)

    def _sharing(self, sightings: list[_Sighting]) -> Iterator[Reason]:
        certain = [each for each in sightings if self._facts.aliases[each.node].nbytes is not None]
        for sighting in certain[:_MOST_REASONS]:
            yield Reason("shared", self._effect(sighting))
        if rest := len(certain[_MOST_REASONS:]) + self._unlisted:
            yield Reason("shared", f"it changes {rest:,} more")
        for sighting in sightings:
            if self._facts.aliases[sighting.node].nbytes is None:
                where = summarise(self._hops(sighting.edges))
                yield Reason(
                    "unknown", f"the strides of `{where}` are too irregular to check in time"
                )
                break

    def _effect(self, sighting: _Sighting) -> str:
        alias, hops = self._facts.aliases[sighting.node], self._hops(sighting.edges)
        where = summarise(hops)
        graphs = [index for index, hop in enumerate(hops) if hop.target.role is Role.AUTOGRAD]
        if graphs:
            tensor, saver = summarise(hops[: graphs[0] or 1]), hops[graphs[-1]].target.type
            last = sighting.edges[-1]
            if alias.same_version and self._is_saved(last, self._graph.source(last)):
                what = "this data" if alias.nbytes else "a tensor with the same version counter"
                return f"backward() through `{tensor}` would raise, as {saver} saved {what}"
            return f"backward() through `{tensor}` would be silently wrong, as {saver} saved this"
        if not alias.nbytes:
            if alias.fragile:
                return f"`{where}` shares the version counter, so using it with gradients raises"
            return f"`{where}` is the same object, and changes too"
        whole = self._heap.kind(sighting.node).nbytes
        share = f" of {format_bytes(whole)}" if whole > alias.nbytes else ""
        return f"this write also changes `{where}` ({format_bytes(alias.nbytes)}{share})"

    # The buffer

    def _buffers(self) -> Numbers:
        facts, ledger = self._facts, self._ledger
        if facts.written_bytes:
            reach = Reach(self._graph, facts.own, 0, only=VIEW)
            return numbers([*reach.among(ledger.buffers), *reach.among(ledger.mappings)])
        return Reach(self._graph, [node for node, _ in facts.named[-1:]], BORROWED).among(
            ledger.buffers
        )

    def _opacity(self, buffers: Numbers) -> Iterator[Reason]:
        facts, ledger = self._facts, self._ledger
        if not facts.written_bytes:
            return
        if ledger.nodes_of(NATIVE)[0] in ledger.holders_of(buffers):
            yield Reason("unknown", "native code also refers to this buffer, and may see the write")
        if not buffers or not ledger.are_exact(buffers):
            yield Reason(
                "unknown", "the memory belongs to native code, whose other users are hidden"
            )
        if self._heap.notes:
            yield Reason("unknown", "some objects could not be read, and may share the buffer")

    def _blockers(self, buffers: Numbers) -> list[Path]:
        """The references that stand in the way of donating the buffer."""
        ledger, graph = self._ledger, self._graph
        leading = ledger.leading_to(buffers)
        own_views = [e for e in ledger.edges_from(self._facts.own) if graph.edge_flags(e) & VIEW]
        cuts = [[edge] for edge in self._named] or [[]]
        if own_views and not any(node in self._facts.own for node in buffers):
            cuts.append(own_views)
        paths = []
        for holder in ledger.holders_of(buffers):
            if holder == self._heap.garbage:
                continue
            for cut in cuts:
                reach = Reach(
                    graph,
                    [holder],
                    ledger.skip_for(holder),
                    within=leading,
                    cut=[*cut, *self._ignored],
                )
                if found := reach.among(buffers):
                    edges = reach.path(found[0])
                    while len(edges) > 1 and graph.edge_flags(edges[-1]) & VIEW:
                        edges.pop()
                    hops = self._hops(edges)
                    paths.append(
                        Path(
                            self._heap.holders[holder],
                            write(hops),
                            summarise(hops),
                            str(hops[-1].target),
                        )
                    )
                    break
            if len(paths) == _MOST_BLOCKERS:
                break
        return paths

    def _cause_holders(self) -> list[int]:
        target = self._facts.named[0][0] if self._facts.named else None
        return [
            holder for holder in self._ledger.holders_of(self._facts.causes) if holder != target
        ]

    def _copying(self, blockers: list[Path]) -> Iterator[Reason]:
        facts, ledger = self._facts, self._ledger
        others = ", ".join(f"`{path.summary}`" for path in blockers[:5])
        if facts.needs_sole_reference and blockers:
            yield Reason(
                "forbidden", f"NumPy does not resize an array that {others} also refers to"
            )
        if holders := ledger.named(self._cause_holders()):
            names = ", ".join(f"`{holder}`" for holder in holders[:5])
            yield Reason("copies", f"the block is shared with {names}")

    # What to say

    def _why_safe(self) -> str:
        size = f"{format_bytes(self._facts.written_bytes)} " if self._facts.written_bytes else ""
        return f"it writes {size}in place, and nothing else changes"

    def _fix(self, verdict: Verdict) -> str | None:
        if verdict == "copies":
            return "\n".join(release_steps(self._ledger, self._cause_holders())[0]) or None
        # Whoever shares the target's container would see a copy that is stored there too.
        return (
            None
            if verdict == "shared" and self._shares_container
            else self._facts.fixes.get(verdict)
        )

    def _strips(self) -> Iterator[Strip]:
        facts, graph = self._facts, self._graph
        labels: dict[int, tuple[str, Holder]] = {}
        if facts.buffers:
            exposures = self._exposures(set(facts.covers) - facts.own)
            reach = Reach(graph, self._ledger.holders[:-3], BORROWED, cut=self._ignored)
            for source in reach.among(numbers(exposures))[:_MOST_LANES]:
                for edge in exposures[source][:_MOST_LANES]:
                    edges = [*reach.path(source), edge]
                    holder = self._heap.holders[graph.source(edges[0])]
                    labels.setdefault(graph.target(edge), (summarise(self._hops(edges)), holder))
        for start, nbytes, written in facts.buffers:
            lanes = [
                Lane(
                    "the write",
                    None,
                    facts.written_bytes,
                    _offsets(written.ranges, start, nbytes),
                    written.density,
                )
            ]
            for node, (label, holder) in labels.items():
                cover, alias = facts.covers[node], facts.aliases.get(node)
                if ranges := _offsets(cover.ranges, start, nbytes):
                    overlap = alias.nbytes if alias else 0
                    lanes.append(Lane(label, holder, overlap, ranges, cover.density))
            yield Strip(nbytes, tuple(lanes[:_MOST_LANES]))


def _offsets(
    ranges: Sequence[tuple[int, int]], start: int, nbytes: int
) -> tuple[tuple[int, int], ...]:
    clipped = ((max(low - start, 0), min(high - start, nbytes)) for low, high in ranges)
    return tuple((low, high) for low, high in clipped if low < high)
