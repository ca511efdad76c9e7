"""Child processes, by who keeps them."""

from collections import defaultdict
from collections.abc import Sequence

from tensorscope._native.graph.paths import Reach
from tensorscope.analysis.ledger import Ledger
from tensorscope.model.children import ChildProcess
from tensorscope.model.findings import Holder
from tensorscope.model.graph import Role
from tensorscope.model.units import format_bytes

_MOST_GROUPS, _MOST_NAMES = 4, 3
_SMALLEST = 1_000_000


def holders_of_child(ledger: Ledger, child: ChildProcess) -> tuple[Holder, ...]:
    return () if child.node is None else ledger.named(ledger.holders_of([child.node]))


def children_by_holders(ledger: Ledger) -> dict[tuple[Holder, ...], list[ChildProcess]]:
    """The largest group first."""
    groups = defaultdict(list)
    for child in ledger.heap.children:
        groups[holders_of_child(ledger, child)].append(child)
    return dict(sorted(groups.items(), key=lambda group: -total_of(group[1])))


def children_among(ledger: Ledger, nodes: Reach) -> list[ChildProcess]:
    return [each for each in ledger.heap.children if each.node is not None and each.node in nodes]


def total_of(children: Sequence[ChildProcess]) -> int:
    return sum(each.private_bytes for each in children)


def count_of(children: Sequence[ChildProcess]) -> str:
    return "1 child process" if len(children) == 1 else f"{len(children):,} child processes"


def describe_kept(ledger: Ledger, children: Sequence[ChildProcess]) -> str:
    """What a value keeps."""
    if not children:
        return ""
    roles = {ledger.heap.kind(each.node).role for each in children if each.node is not None}
    lasting = ", which deleting it would not end: call terminate() first"
    kept = f"{format_bytes(total_of(children))} in {count_of(children)}"
    return kept if Role.PROCESS in roles else kept + lasting


def describe_group(holders: Sequence[Holder], children: Sequence[ChildProcess]) -> str:
    if holders:
        names = " and ".join(f"`{each}`" for each in holders[:_MOST_NAMES])
        return f"{count_of(children)} of {names}"
    return f"{count_of(children)} ({children[0].name}, pid {children[0].pid})"


def describe_children(ledger: Ledger) -> str:
    """For the head of a report. Empty if they have next to nothing."""
    groups = [
        each for each in children_by_holders(ledger).items() if total_of(each[1]) >= _SMALLEST
    ]
    parts = [
        f"{format_bytes(total_of(children))} in {describe_group(holders, children)}"
        for holders, children in groups[:_MOST_GROUPS]
    ]
    if rest := [child for _, children in groups[_MOST_GROUPS:] for child in children]:
        parts.append(f"{format_bytes(total_of(rest))} in {len(rest):,} more")
    return f"Beside it: {'; '.join(parts)}" if parts else ""
