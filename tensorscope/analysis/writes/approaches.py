"""The ways through the graph to a write's target and to its aliases."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from tensorscope._native.graph import weights
from tensorscope._native.graph.paths import Reach
from tensorscope.analysis.expressions import Hop, hops_of
from tensorscope.analysis.ledger import Ledger
from tensorscope.model.graph import BORROWED, VIEW, Role
from tensorscope.model.steps import CELLS_STEP, LEAF_STEP, LOCALS_STEP, is_item, spellings
from tensorscope.model.writes import Edge, WriteFacts


class Approaches:
    def __init__(self, ledger: Ledger, facts: WriteFacts) -> None:
        self.ledger, self.facts = ledger, facts
        self.heap, self.graph = ledger.heap, ledger.graph
        # The edges that the statement itself follows to its target.
        self.named = [edge for pair in pairwise(facts.named) for edge in self._edges_between(*pair)]
        self.ignored = self._edges_that_show_nothing()

    def hops(self, edges: Sequence[int]) -> list[Hop]:
        """Up to the first table, whose insides mean nothing to its user."""
        hops = hops_of(self.heap, edges)
        tables = (index for index, hop in enumerate(hops, 1) if hop.target.role is Role.TABLE)
        return hops[: next(tables, len(hops))]

    def is_saved(self, edge: int) -> bool:
        """Whether autograd checks the version of what this edge leads to."""
        return self._ends(edge) in self.facts.saved

    def global_at(self, edge: int) -> str | None:
        """The global that a backward() would read, if that is what this edge stands for."""
        return self.facts.backward_globals.get(self._ends(edge))

    def _ends(self, edge: int) -> Edge:
        return self.graph.source(edge), self.graph.target(edge)

    def is_named_by_a_graph(self) -> bool:
        """Whether code that a backward() would run finds the target as the statement does."""
        named = {node for node, _ in self.facts.named}
        return any(target in named for _, target in self.facts.backward_globals)

    def exposures(self, nodes: Iterable[int]) -> dict[int, list[int]]:
        """By source, the edges through which these nodes can be used. A view's base cannot."""
        exposures: dict[int, list[int]] = defaultdict(list)
        ignored = set(self.ignored)
        edges, sources, targets = weights.edges_to(self.graph, nodes, VIEW | BORROWED)
        for edge, source, target in zip(edges, sources, targets, strict=True):
            alias = self.facts.aliases.get(target)
            matters_only_if_saved = alias is not None and alias.changes_only_version
            if edge not in ignored and (not matters_only_if_saved or self.is_saved(edge)):
                exposures[source].append(edge)
        return exposures

    def _edges_that_show_nothing(self) -> list[int]:
        names = self.facts.bookkeeping
        steps = [step for name in names for step in spellings(f".{name}")]
        edges = [edge for edge in self.ledger.edges_with_step(*steps) if self._is_librarys(edge)]
        # A graph only accumulates into its leaves.
        edges += [
            edge
            for edge in self.ledger.edges_with_step(LEAF_STEP)
            if self.heap.kind(self.graph.source(edge)).role is Role.AUTOGRAD
        ]
        if self.facts.caller is not None:
            # A frame's copy of its locals is the frame's.
            edges += self._edges_from(self.facts.caller, LOCALS_STEP)
        return edges

    def _is_librarys(self, edge: int) -> bool:
        """Whether an array or table has this attribute. The user's objects may use the name too."""
        owners, reverse = [self.graph.source(edge)], self.ledger.reverse
        if is_item(self.heap.step(edge)):
            owners = [reverse.target(each) for each in reverse.edges(owners[0])]
        return any(self.heap.kind(owner).role in (Role.ARRAY, Role.TABLE) for owner in owners)

    def _edges_from(self, node: int, *steps: str) -> list[int]:
        return [edge for edge in self.graph.edges(node) if self.heap.step(edge) in steps]

    def _edges_between(self, start: tuple[int, str], end: tuple[int, str]) -> list[int]:
        (source, _), (target, step) = start, end
        if source == self.facts.caller:
            # A frame's other variables are other references. A borrowed argument has no edge.
            return self._edges_from(source, step, step.replace(LOCALS_STEP, CELLS_STEP))
        leading = self.ledger.leading_to([target])
        reach = Reach(self.graph, [source], BORROWED, within=leading, stops=[target])
        if source == target or target not in reach:
            return []
        *path, last = reach.path(target)
        # Of several references from one container, take the one that the statement names.
        parent, steps = self.graph.source(last), spellings(step)
        edges, sources, _ = weights.edges_to(self.graph, [target], BORROWED)
        siblings = (edge for edge, each in zip(edges, sources, strict=True) if each == parent)
        return [*path, next((edge for edge in siblings if self.heap.step(edge) in steps), last)]
