"""Who would notice a write, by which path, and how."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tensorscope._native.graph.paths import Reach
from tensorscope.analysis.expressions import Hop, summarise, write
from tensorscope.analysis.ledger import numbers
from tensorscope.analysis.writes.approaches import Approaches
from tensorscope.model.graph import PACKAGED, Role
from tensorscope.model.steps import is_evaluable
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import Affected, Reason

_MOST_PER_HOLDER = 50
_MOST_ALIKE = 3


class _Observer(NamedTuple):
    holder: int
    edges: Sequence[int]
    node: int


class Observers:
    def __init__(self, approaches: Approaches) -> None:
        self._approaches, self._aliases = approaches, approaches.facts.aliases
        self._exposures = approaches.exposures(self._aliases)
        self._sources = numbers(self._exposures)
        self._leading = Reach(approaches.ledger.reverse, self._sources, 0)
        self._unlisted = 0
        # Whether something else holds a container on the statement's way to its target.
        self.shares_container = False
        self._found = [
            each for holder in approaches.heap.named_holders for each in self._of(holder)
        ]

    def _of(self, holder: int) -> Iterator[_Observer]:
        approaches = self._approaches
        is_variable = approaches.heap.holders[holder].kind == "variable"
        edges = self._exposures.get(holder, ()) if is_variable else ()
        # There may be thousands of names for views, and these need no search.
        if edges and edges[0] not in approaches.named:
            yield _Observer(holder, edges, approaches.graph.target(edges[0]))
        elif holder in self._leading:
            yield from self._search(holder)

    def _search(self, holder: int) -> Iterator[_Observer]:
        """The target's own arrays count only by a path that avoids some edge of the named one."""
        approaches, own = self._approaches, self._approaches.facts.own
        skip = approaches.ledger.skip_for(holder) & PACKAGED
        seen: set[int] = set()
        for attempt, avoided in enumerate([*reversed(approaches.named), None]):
            cut = approaches.ignored if avoided is None else [avoided, *approaches.ignored]
            may_be_named = avoided is None and bool(approaches.named)
            reach = Reach(approaches.graph, [holder], skip, within=self._leading, cut=cut)
            for node, edges in self._edges_by_alias(reach, avoided).items():
                if node in own and may_be_named:
                    edges = list(filter(approaches.leaves_a_graph, edges))
                if node in seen or not edges:
                    continue
                seen.add(node)
                self.shares_container |= attempt > 0 and node in own and not may_be_named
                if len(seen) > _MOST_PER_HOLDER:
                    self._unlisted += 1
                else:
                    yield _Observer(holder, self._plainest_path(reach, edges), node)

    def _edges_by_alias(self, reach: Reach, avoided: int | None) -> dict[int, list[int]]:
        edges: dict[int, list[int]] = defaultdict(list)
        for source in reach.among(self._sources):
            for edge in self._exposures[source]:
                if edge != avoided:
                    edges[self._approaches.graph.target(edge)].append(edge)
        return edges

    def _plainest_path(self, reach: Reach, edges: list[int]) -> list[int]:
        """A step in angle brackets, such as `.<native field>`, is one that nobody can type."""
        approaches = self._approaches
        paths = ([*reach.path(approaches.graph.source(e)), e] for e in edges[:_MOST_PER_HOLDER])
        return min(
            paths,
            key=lambda path: not all(is_evaluable(approaches.heap.step(edge)) for edge in path),
        )

    def affected(self) -> tuple[Affected, ...]:
        approaches, found = self._approaches, []
        for holder, edges, node in self._found:
            expression = (
                approaches.heap.step(edges[0]) if len(edges) == 1 else write(approaches.hops(edges))
            )
            nbytes = self._aliases[node].nbytes or 0
            found.append(Affected(approaches.heap.holders[holder], expression, nbytes))
        return tuple(dict.fromkeys(found))

    def reasons(self) -> Iterator[Reason]:
        for alike in self._by_effect():
            shown = alike if len(alike) <= _MOST_ALIKE else alike[:1]
            yield from (Reason("shared", self._effect(observer)) for observer in shown)
            if rest := alike[len(shown) :]:
                where = self._subject(self._approaches.hops(rest[0].edges))
                yield Reason("shared", f"the same goes for `{where}` and {len(rest) - 1:,} more")
        if self._unlisted:
            yield Reason("shared", f"it changes {self._unlisted:,} more that are not listed")
        doubtful = (each for each in self._found if self._aliases[each.node].nbytes is None)
        if first := next(doubtful, None):
            where = summarise(self._approaches.hops(first.edges))
            yield Reason("unknown", f"the strides of `{where}` are too irregular to check in time")

    def _by_effect(self) -> Iterable[list[_Observer]]:
        groups: dict[tuple[bool, bool, bool], list[_Observer]] = defaultdict(list)
        for each in self._found:
            alias = self._aliases[each.node]
            is_saved = len(each.edges) > 1 and self._approaches.is_saved(each.edges[-1])
            if alias.nbytes is not None:
                groups[alias.nbytes > 0, is_saved, is_saved and alias.same_version].append(each)
        return groups.values()

    @staticmethod
    def _subject(hops: list[Hop]) -> str:
        """The path, up to the tensor whose graph it enters."""
        graphs = (index for index, hop in enumerate(hops) if hop.target.role is Role.AUTOGRAD)
        return summarise(hops[: next(graphs, len(hops)) or 1])

    def _effect(self, observer: _Observer) -> str:
        alias, hops = self._aliases[observer.node], self._approaches.hops(observer.edges)
        where = self._subject(hops)
        if graphs := [hop.target for hop in hops if hop.target.role is Role.AUTOGRAD]:
            saver = graphs[-1].type
            if alias.same_version and self._approaches.is_saved(observer.edges[-1]):
                what = "this data" if alias.nbytes else "a tensor with the same version counter"
                return f"backward() through `{where}` would raise, as {saver} saved {what}"
            if names := [*filter(None, map(self._approaches.global_at, observer.edges))]:
                code = f"it runs code that names `{names[-1]}`"
                return f"backward() through `{where}` may be silently wrong, as {code}"
            return f"backward() through `{where}` would be silently wrong, as {saver} saved this"
        if not alias.nbytes:
            if alias.fragile:
                return f"`{where}` shares the version counter, so using it with gradients raises"
            return f"`{where}` is the same object, and changes too"
        whole = self._approaches.heap.kind(observer.node).nbytes
        share = f" of {format_bytes(whole)}" if whole > alias.nbytes else ""
        return f"this write also changes `{where}` ({format_bytes(alias.nbytes)}{share})"
