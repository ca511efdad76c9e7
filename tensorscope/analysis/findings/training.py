"""Findings about training loops: autograd graphs and optimizers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tensorscope._native.graph.paths import Reach
from tensorscope.analysis.findings import fixes
from tensorscope.analysis.findings.inquiry import Case, Inquiry, Suspect, quoted_list
from tensorscope.analysis.ledger import numbers
from tensorscope.analysis.trails import Trail
from tensorscope.model.graph import BORROWED, GRAPH_STEP, Role
from tensorscope.model.units import format_bytes, plural


def autograd_graphs(inquiry: Inquiry) -> Iterator[Suspect]:
    ledger = inquiry.ledger
    edges = ledger.edges_with_step(GRAPH_STEP)
    if not edges:
        return
    tensors = numbers(map(ledger.graph.source, edges))
    for case in inquiry.cases(inquiry.freed_by_cutting(edges), tensors):
        graphs = "an autograd graph" if case.count == 1 else plural(case.count, "autograd graph")
        where = quoted_list([trail.summary_of(trail.outer_view()) for trail in case.trails])
        detach = [fixes.replace_each(t, t.outer_view(), ".detach()") for t in case.trails]
        yield inquiry.suspect(
            "autograd-graph",
            case,
            cause=f"Through {where}, {graphs} keep{'s' if case.count == 1 else ''} "
            f"{format_bytes(case.nbytes)} for backward ({_by_operation(inquiry, case)}).",
            summary=graphs,
            advice="keep .item() or .detach(), or run under torch.no_grad()",
            fix=inquiry.proven(detach, case),
        )


def _by_operation(inquiry: Inquiry, case: Case) -> str:
    heap, graph = inquiry.heap, inquiry.ledger.graph
    reach = Reach(graph, case.holders, BORROWED)
    totals: Counter[str] = Counter()
    for buffer in case.buffers:
        node = buffer
        while (
            heap.kind(node).role is not Role.AUTOGRAD and (edge := reach.edge_to(node)) is not None
        ):
            node = graph.source(edge)
        totals[heap.kind(node).type] += inquiry.ledger.sizes[buffer]
    return ", ".join(f"{format_bytes(size)} in {name}" for name, size in totals.most_common(3))


def orphaned_optimizers(inquiry: Inquiry) -> Iterator[Suspect]:
    """An optimizer whose parameters nothing else has, except a graph that was built from them."""
    ledger = inquiry.ledger
    optimizers = ledger.with_role(Role.OPTIMIZER)
    if not optimizers:
        return
    edges = ledger.edges_from(optimizers) + ledger.edges_with_step(GRAPH_STEP)
    orphans = ledger.surviving(edges).among(ledger.with_role(Role.PARAMETER), False)
    stale = ledger.leading_to(orphans).among(optimizers)
    behind = Reach(ledger.graph, stale, BORROWED).among(inquiry.freed_by_cutting(edges))
    gates = numbers([*stale, *map(ledger.graph.source, ledger.edges_with_step(GRAPH_STEP))])
    for case in inquiry.cases(behind, gates):
        direct = all(map(_is_direct, case.trails))
        cuts = ledger.edges_from(case.holders)
        fix = fixes.Fix([fixes.delete(ledger.named(case.holders)), fixes.COLLECT], cuts)
        yield inquiry.suspect(
            "orphaned-optimizer",
            case,
            cause=f"Its model is gone, but an optimizer keeps {format_bytes(case.nbytes)} of "
            f"parameters, gradients and state, through {case.where}.",
            summary="outlives its model",
            advice="delete the optimizer and its scheduler with the model",
            fix=inquiry.proven([fix], case) if direct else None,
        )


def _is_direct(trail: Trail) -> bool:
    """Whether deleting the holder loses little else: it is the gate, or a scheduler for it."""
    steps = [hop.text for hop in trail.hops[1:]]
    return trail.named_holder.kind == "variable" and steps in ([], [".optimizer"])
