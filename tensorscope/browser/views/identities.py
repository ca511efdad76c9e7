"""Name the nodes of successive snapshots alike, so that a drawing can keep them in place."""

from itertools import count

from tensorscope.analysis.ledger import Ledger

_MOST_ANCHORS = 16

# A holder, or the address and type of an object.
_Anchor = tuple[object, ...]


class Identities:
    """An object is known by its address. A buffer is no object, and is known by its owners'."""

    def __init__(self) -> None:
        self._fresh = count()
        self._earlier: dict[_Anchor, str] = {}
        self._latest: dict[_Anchor, str] = {}
        self._keys: dict[int, str] = {}

    def advance(self) -> None:
        """Go on to the next snapshot. An address that this one lacks may be reused after it."""
        self._earlier, self._latest, self._keys = self._latest, {}, {}

    def key(self, ledger: Ledger, node: int) -> str:
        if node not in self._keys:
            anchors = _anchors(ledger, node)
            inherited = (self._earlier[each] for each in anchors if each in self._earlier)
            unused = (key for key in inherited if key not in self._keys.values())
            self._keys[node] = next(unused, None) or f"n{next(self._fresh)}"
            self._latest |= dict.fromkeys(anchors, self._keys[node])
        return self._keys[node]


def _anchors(ledger: Ledger, node: int) -> list[_Anchor]:
    heap, reverse = ledger.heap, ledger.reverse
    if node in ledger.holders:
        return [(heap.holders[node],)]
    kind = heap.kind(node).type
    if address := heap.node_ids[node]:
        return [(address, kind)]
    anchors: list[_Anchor] = []
    owners = [node]
    for owner in owners:  # which grows
        for referrer in map(reverse.target, reverse.edges(owner)[:_MOST_ANCHORS]):
            if address := heap.node_ids[referrer]:
                anchors.append((address, heap.kind(referrer).type, kind))
            elif referrer not in owners and len(owners) < _MOST_ANCHORS:
                owners.append(referrer)
    return anchors
