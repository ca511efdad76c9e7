"""What `free` would free."""

from collections.abc import Collection
from typing import NamedTuple

from tensorscope.analysis.ledger import Ledger
from tensorscope.model.findings import OUT, TRACEBACK
from tensorscope.model.graph import Role

# By the kind of `free`, what the user gives up.
RELEASES = {
    "out": "earlier results in Out and _",
    "traceback": "%debug and %tb on the last exception",
    "figures": "the open pyplot figures",
    "cycle": "",
    "cache": "",
}


class Release(NamedTuple):
    kind: str
    nbytes: int  # that it frees by itself
    cost: str


class ReleaseForecast(NamedTuple):
    freed_bytes: int
    object_bytes: int
    returned_bytes: int  # that is free already, and that allocators would give back
    releases: tuple[Release, ...]


def forecast_release(ledger: Ledger, kinds: Collection[str]) -> ReleaseForecast:
    """Together, the kinds end with a collection, unless "cache" is the only one."""
    cached = ledger.books.returnable if "cache" in kinds else 0
    each = tuple(
        Release(kind, cached if kind == "cache" else sum(_predict(ledger, [kind])), RELEASES[kind])
        for kind in kinds
    )
    together = _predict(ledger, {*kinds, "cycle"}) if collects(kinds) else (0, 0)
    return ReleaseForecast(*together, cached, each)


def collects(kinds: Collection[str]) -> bool:
    return any(kind != "cache" for kind in kinds)


def _predict(ledger: Ledger, kinds: Collection[str]) -> tuple[int, int]:
    """The bytes of buffers, and of Python objects. Only "cycle" includes what is garbage now."""
    holders = ledger.nodes_of(OUT) if "out" in kinds else []
    holders = holders + (ledger.nodes_of(TRACEBACK) if "traceback" in kinds else [])
    gates = [*holders, *(ledger.with_role(Role.FIGURES) if "figures" in kinds else ())]
    buffers = ledger.surviving().among(ledger.buffers)
    if "cycle" in kinds:
        holders, buffers = [*holders, ledger.heap.garbage], ledger.buffers
    freed = ledger.surviving(ledger.edges_from(gates)).among(buffers, False)
    return ledger.total(freed), ledger.objects_freed_by(holders)
