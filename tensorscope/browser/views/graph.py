"""The answer of `why`: an ownership graph, and how to let go."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscope._native.graph import weights
from tensorscope._native.graph.numbers import Numbers
from tensorscope.analysis.ledger import Ledger, numbers
from tensorscope.analysis.trails import Trails
from tensorscope.analysis.why import NEGLIGIBLE, letting_go, objects_beside, worth_cutting
from tensorscope.browser.protocol import Json, finding_json
from tensorscope.browser.views.ownership import ownership_graph
from tensorscope.model.findings import Finding

_MOST_FINDINGS = 10
_CRUMB_BYTES = 1000


def graph_view(
    trails: Trails, name: str, target: int, subject: Sequence[int], findings: Sequence[Finding]
) -> Json:
    ledger, nodes = trails.ledger, numbers(subject)
    cuts, spared_bytes = worth_cutting(ledger, nodes, target)
    code, advice = letting_go(ledger, cuts)
    drawn = _without_crumbs(ledger, nodes)
    return {
        "kind": "graph",
        "target": name,
        "holderCount": len(ledger.named(ledger.holders_of(drawn))),
        "graph": ownership_graph(trails, drawn, target),
        "objects": objects_beside(ledger, target, nbytes) if (nbytes := ledger.total(nodes)) else 0,
        "fix": "\n".join(code) or None,
        "advice": advice,
        "spared": spared_bytes,
        "findings": [finding_json(finding) for finding in findings[:_MOST_FINDINGS]],
    }


def _without_crumbs(ledger: Ledger, buffers: Numbers) -> Numbers:
    """Tables share their labels with every table made from them, which would fill the picture."""
    crumb_bytes = sum(filter(_CRUMB_BYTES.__gt__, weights.gather(ledger.sizes, buffers)))
    if not 0 < crumb_bytes <= ledger.total(buffers) * NEGLIGIBLE:
        return buffers
    return numbers(node for node in buffers if not 0 < ledger.sizes[node] < _CRUMB_BYTES)
