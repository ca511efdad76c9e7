"""Answer what a reader asks by clicking: the graph of a holder, the facts about an array."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tensorscope._native.graph.paths import Reach
from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope.analysis.expressions import hops_of, summarise, write
from tensorscope.analysis.findings import Suspect
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.refs import referrers_of
from tensorscope.analysis.why import explain_holder
from tensorscope.browser.protocol import Json, index_in
from tensorscope.browser.views.counters import counters_view
from tensorscope.browser.views.graph import graph_view
from tensorscope.errors import UsageError
from tensorscope.model.graph import BORROWED, HIDDEN, Watched


@dataclass(frozen=True, slots=True)
class Explorer:
    """`judge` gives the buffer map of a write to an expression, in the process as it is now."""

    ledger: Ledger
    suspects: Sequence[Suspect]
    judge: Callable[[str], Json]

    def __call__(self, query: Json) -> Json:
        ledger = self.ledger
        with CollectorPause():
            match query.get("ask"):
                case "graph":
                    holder = index_in(query, "holder", len(ledger.holders))
                    return graph_view(ledger, explain_holder(ledger, self.suspects, holder))
                case "counters":
                    return self._counters(index_in(query, "node", len(ledger.graph)))
                case "verdict":
                    node = index_in(query, "node", len(ledger.graph))
                    return self.judge(self._expression(node))
        raise UsageError("That question is unknown to this version of tensorscope.")

    def _counters(self, node: int) -> Json:
        ledger, heap = self.ledger, self.ledger.heap
        path = self._path(node, ledger.holders, 0)
        name = summarise(hops_of(heap, path)) if path else "this object"
        return counters_view(referrers_of(ledger, name, Watched(node, heap.node_refcounts[node])))

    def _expression(self, node: int) -> str:
        """Made from the snapshot alone: no text from the browser has any part in it."""
        ledger, heap = self.ledger, self.ledger.heap
        if not heap.node_ids[node]:  # as in a snapshot from a file or a worker
            raise UsageError("This array is not an object of this kernel, so it cannot be checked.")
        names = [each for each in ledger.holders if heap.holders[each].kind in ("variable", "out")]
        if path := self._path(node, names, BORROWED | HIDDEN):
            return write(hops_of(heap, path))
        raise UsageError("No variable leads to this array, so there is no write to check.")

    def _path(self, node: int, holders: Sequence[int], skip: int) -> list[int]:
        reach = Reach(self.ledger.graph, holders, skip)
        return reach.path(node) if node in reach else []
