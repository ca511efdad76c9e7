"""The answer of `why`: an ownership graph, and how to let go."""

from __future__ import annotations

from collections.abc import Sequence

from tensorscope.analysis.ledger import numbers
from tensorscope.analysis.trails import Trails
from tensorscope.analysis.why import release_steps, worth_cutting
from tensorscope.browser.protocol import Json, finding_json
from tensorscope.browser.views.ownership import ownership_graph
from tensorscope.model.findings import Finding

_MOST_FINDINGS = 10


def graph_view(
    trails: Trails, name: str, target: int, subject: Sequence[int], findings: Sequence[Finding]
) -> Json:
    holders = trails.ledger.holders_of(subject)
    cuts, spared_bytes = worth_cutting(trails.ledger, numbers(subject), target)
    code, advice = release_steps(trails.ledger, cuts)
    return {
        "kind": "graph",
        "target": name,
        "holderCount": len(trails.ledger.named(holders)),
        "graph": ownership_graph(trails, numbers(subject), target),
        "fix": "\n".join(code) or None,
        "advice": advice,
        "spared": spared_bytes,
        "findings": [finding_json(finding) for finding in findings[:_MOST_FINDINGS]],
    }
