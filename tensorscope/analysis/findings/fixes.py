"""Write code that lets go of what a trail leads to.

Keys and names reach the code only as reprs of built-in values or as identifiers, so they stay data.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tensorscope.analysis.expressions import Hop, write
from tensorscope.analysis.trails import Trail
from tensorscope.model.findings import Holder
from tensorscope.model.graph import HeapGraph, Role
from tensorscope.model.steps import SUBJECT, attribute_of, is_evaluable, is_item

_IMMUTABLE = (Role.TUPLE, Role.GUARDED)
_LOOP_NAMES = ("items", "item")  # the outermost first
COLLECT = "import gc; gc.collect();"


@dataclass(frozen=True, slots=True)
class Fix:
    lines: Sequence[str]
    cuts: Sequence[int]  # the edges that it removes


def free(heap: HeapGraph, *kinds: str) -> str:
    if heap.has_magics:
        return f"%free {' '.join(kinds)}"
    return f"import tensorscope; tensorscope.free({', '.join(map(repr, kinds))});"


def delete(holders: Iterable[Holder]) -> str:
    names = (holder.name for holder in holders)
    return "del " + ", ".join(
        name if name.isidentifier() else f"globals()[{name!r}]" for name in names
    )


def run_on_each(trail: Trail, statement: str, cuts: Sequence[int]) -> Fix | None:
    """Run a statement, in which SUBJECT stands for a member, on all of a trail's members."""
    lines = _for_each(trail, trail.hops, statement)
    return None if lines is None else Fix(lines, cuts)


def replace_each(trail: Trail, hop_count: int, step: str) -> Fix | None:
    """Replace each object that the first hops lead to by what `step` makes of it."""
    value = step if SUBJECT in step else SUBJECT + step
    return set_each(trail, hop_count, value) if step else None


def set_each(trail: Trail, hop_count: int, value: str) -> Fix | None:
    """The same for an expression, in which SUBJECT may stand for the object."""
    hops, last = trail.hops[:hop_count], trail.hops[hop_count - 1]
    if not (hop_count == 1 or _is_assignable(last)):
        return None
    if not last.varies:
        lines = _for_each(trail, hops, f"{SUBJECT} = {value}")
    elif not _fits_every_item(trail, hop_count - 1):
        return None
    elif last.source.role is Role.LIST:
        items = f"[{value.replace(SUBJECT, 'item')} for item in {SUBJECT}]"
        lines = _for_each(trail, hops[:-1], f"{SUBJECT}[:] = {items}")
    elif last.source.role is Role.DICT:
        items = f"{{key: {value.replace(SUBJECT, 'item')} for key, item in {SUBJECT}.items()}}"
        lines = _for_each(trail, hops[:-1], f"{SUBJECT}.update({items})")
    else:
        return None
    return None if lines is None else Fix(lines, list(trail.edges_at(hop_count - 1)))


def _fits_every_item(trail: Trail, hop: int) -> bool:
    """Whether the items at this hop that are not on the trail are at least just like them."""
    heap, hops = trail.ledger.heap, trail.hops
    if _takes_every_item(trail, hop):
        return True
    if any(each.varies for each in hops[:hop]):
        return False
    container = hops[hop - 1].node
    items = [heap.kind(heap.graph.target(edge)) for edge in heap.graph.edges(container)]
    return len(items) == hops[hop].source.length and set(items) == {hops[hop].target}


def _takes_every_item(trail: Trail, hop: int) -> bool:
    """Whether each item of each container at this hop has the rest of the path."""
    heap, first = trail.ledger.heap, trail.hops[hop].source
    if sum(each.varies for each in trail.hops) == 1:
        return first.length == len(trail.members)
    edges = set(trail.edges_at(hop))
    containers = [heap.kind(node) for node in set(map(heap.graph.source, edges))]
    are_alike = all(kind.role is first.role for kind in containers)
    return are_alike and sum(kind.length for kind in containers) == len(edges)


def _is_assignable(hop: Hop) -> bool:
    if is_item(hop.text):
        return hop.source.role.is_container
    return bool(attribute_of(hop.text)) and hop.source.role not in _IMMUTABLE


def _for_each(trail: Trail, hops: Sequence[Hop], statement: str) -> list[str] | None:
    holder = trail.named_holder
    if holder.kind not in ("variable", "module") or not all(is_evaluable(hop.text) for hop in hops):
        return None
    imports = []
    if holder.kind == "module":
        if not all(part.isidentifier() for part in hops[0].text.split(".")):
            return None
        imports = [f"import {hops[0].text}"]

    varying = [index for index, hop in enumerate(hops) if hop.varies]
    if not varying:
        return [*imports, statement.replace(SUBJECT, write(hops))]
    depth = sum(hop.varies for hop in trail.hops)
    if depth > len(_LOOP_NAMES) or varying[0] == 0:
        return None
    if not all(_takes_every_item(trail, index) for index in varying):
        return None
    names = [_unused(name, trail.ledger.heap) for name in _LOOP_NAMES[-depth:][: len(varying)]]
    loops, subject = [], write(hops[: varying[0]])
    for name, start, end in zip(names, varying, [*varying[1:], len(hops)], strict=True):
        values = ".values()" if hops[start].source.role is Role.DICT else ""
        loops.append(f"for {name} in {subject}{values}:")
        subject = write(hops[start + 1 : end], name)
    code = "\n    ".join(loops) + f" {statement.replace(SUBJECT, subject)}\ndel {', '.join(names)}"
    return [*imports, code]


def _unused(name: str, heap: HeapGraph) -> str:
    while Holder("variable", name) in heap.holders:
        name += "_"
    return name
