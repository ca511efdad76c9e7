"""Find everything in the heap that a planned write bears on."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import methodcaller

from tensorscope._native.graph.numbers import Numbers
from tensorscope._native.heap.ndarray import Arrays
from tensorscope._native.writes.aliases import footprint_of, overlapping_views
from tensorscope._native.writes.footprint import Footprint
from tensorscope.adapters.base.scene import Scene
from tensorscope.capture.heap import capture_with
from tensorscope.capture.scope import Scope
from tensorscope.capture.writes.backward_globals import link_globals
from tensorscope.capture.writes.frames import under_construction
from tensorscope.capture.writes.statement import understand
from tensorscope.model.findings import Holder
from tensorscope.model.graph import HeapGraph
from tensorscope.model.writes import Alias, Cover, Edge, Reason, WriteFacts

UNCHECKED = (
    "The right-hand side could not be checked without running it, so it may still be refused."
)
_MOST_RANGES = 256
_MOST_COVERS = 200


def capture_write(source: str, scope: Scope) -> tuple[HeapGraph, WriteFacts]:
    extra = _WriteFacts(source, scope)
    return capture_with(scope.namespace, extra), extra.facts


class _WriteFacts:
    def __init__(self, source: str, scope: Scope) -> None:
        self._source, self._scope = source, scope

    def prepare(self) -> None:
        self._statement = understand(self._source, self._scope)
        self._plan = self._statement.plan
        self._reasons = list(self._plan.reasons)
        self._notes = list(self._plan.notes)
        self._aliases: dict[int, Alias] = {}
        self._covers: dict[int, Cover] = {}
        self._buffers: list[tuple[int, int, Cover]] = []
        self._saved: list[Edge] = []
        self._globals: dict[Edge, str] = {}

    def examine(self, scene: Scene, arrays: Arrays) -> None:
        self._scene, heap, plan = scene, scene.heap, self._plan
        frame, code = scene.caller or (None, None)
        if self._scope.frame is not None:
            frame, code = heap.node(self._scope.frame), self._scope.frame.f_code
            self._notes.append(f"The names are those of `{scene.describe_code(code)}`.")
        # Only a function has variables of its own. Other code keeps its locals in a real dict.
        self._caller = frame if code and code.co_flags & inspect.CO_OPTIMIZED else None
        self._named = self._named_nodes(scene, frame)
        regions = plan.regions
        self._written_bytes = sum(each.nbytes or each.element_bytes for _, each, _ in regions)
        self._own = {heap.node(region.array) for region in regions}
        self._causes = [heap.node(cause) for cause in plan.causes]
        for value in plan.contested:
            self._causes += scene.gather(methodcaller("rivals", value))
        self._data = [heap.node(array) for array in plan.data]
        self._homes = [(heap.node(home), heap.node(target)) for home, target in plan.homes]
        for name in self._statement.own_names - self._scope.locals.keys():
            variable = scene.holders.get(Holder("variable", name))
            if variable is not None and self._scope.globals is scene.namespace:
                self._homes += [(variable, node) for node in self._own]
        for instance in under_construction():
            heap.explain(heap.node(instance))

        by_device: dict[str, list[Footprint]] = defaultdict(list)
        for device, footprint, _ in regions:
            by_device[device] += [footprint] if footprint.element_bytes else []
        for device, written in by_device.items():
            if written:
                for each in written if plan.is_collective else written[:1]:
                    self._check_mapping(scene, device, each.low)
                self._find_aliases(scene, arrays, device, written)
        for counter in {plan.version_counter, *plan.further_counters} if regions else ():
            if counter:
                self._find_versioned(scene, counter)
        if plan.changes_object and not regions:
            self._own = {self._named[-1][0]}
            self._aliases = dict.fromkeys(self._own, Alias(0))
        for node in map(heap.node, plan.refilled):
            self._own.add(node)
            self._aliases.setdefault(node, Alias(0))
        if self._aliases:
            self._globals, doubts = link_globals(scene)
            self._reasons += doubts
            checks = scene.gather(lambda adapter: adapter.version_checks())
            self._saved = [edge for edge in checks if edge[1] in self._aliases]
        named = [node for node, _ in self._named] + [home for home, _ in self._homes]
        for node in {*self._aliases, *self._covers, *self._own, *self._causes, *self._data, *named}:
            heap.keep(node)

    def _named_nodes(self, scene: Scene, frame: int | None) -> list[tuple[int, str]]:
        """From the holder, frame or globals in which the statement's first name is found."""
        if not self._statement.chain:
            return []
        (value, name), *rest = self._statement.chain
        variable = scene.holders.get(Holder("variable", name))
        if name in self._scope.locals:
            start, step = frame, f"{'' if self._caller is None else '.f_locals'}[{name!r}]"
        elif self._scope.globals is scene.namespace and variable is not None:
            start, step = variable, name
        else:
            start, step = scene.heap.node(self._scope.globals), f"[{name!r}]"
        named = [(scene.heap.node(each), text) for each, text in [(value, step), *rest]]
        return named if start is None else [(start, ""), *named]

    def _check_mapping(self, scene: Scene, device: str, address: int) -> None:
        if device != "cpu":
            return
        mappings = scene.mappings
        if mappings.is_shared(address) and mappings.is_file(address):
            self._reasons.append(Reason("shared", "the write also changes the file on disk"))
        elif mappings.is_shared(address):
            self._reasons.append(Reason("unknown", "other processes may map this memory too"))
        elif not mappings.are_known and any(
            claim.library == "mmap" and 0 <= address - claim.address < claim.nbytes
            for claim in scene.claims
        ):
            self._reasons.append(Reason("unknown", "this memory is mapped, perhaps from a file"))

    def _find_aliases(
        self, scene: Scene, arrays: Arrays, device: str, written: list[Footprint]
    ) -> None:
        heap = scene.heap
        low, high = min(each.low for each in written), max(each.high for each in written)
        owners = heap.owners_within(device, Numbers("Q", [low]), Numbers("Q", [high]))
        overlaps = overlapping_views(heap, arrays, written) if device == "cpu" else {}
        footprints: dict[int, list[Footprint]] = defaultdict(list)
        for node, footprint in _other_views(scene, device, owners, low, high):
            footprints[node].append(footprint)
        for node, views in footprints.items():
            shared = [view.overlap(each) for view in views for each in written]
            if any(nbytes != 0 for nbytes in shared):
                overlaps[node] = None if None in shared else sum(filter(None, shared))
        self._aliases |= {node: Alias(nbytes) for node, nbytes in overlaps.items()}

        # Even one element of an expanded array is many, so it is the whole array that matters.
        for node in self._own:
            native = footprint_of(heap, arrays, node)
            self._check_elements(footprints.get(node, written) if native is None else [native])

        # For drawing, neighbours that the write misses matter too.
        spans = (Footprint(address, (), (), nbytes) for _, _, address, nbytes in owners)
        hit = (span for span in spans if any(each.overlap(span) != 0 for each in written))
        whole = list(islice(hit, 8))
        for buffer in whole:
            cover = _cover([each for each in written if each.overlap(buffer) != 0])
            self._buffers += [(buffer.low, buffer.high - buffer.low, cover)] if cover.ranges else []
        nearby = (
            overlapping_views(heap, arrays, whole)
            if len(overlaps) < _MOST_COVERS and device == "cpu"
            else {}
        )
        for node in islice({**overlaps, **nearby, **footprints}, _MOST_COVERS):
            native = footprint_of(heap, arrays, node)
            self._covers[node] = _cover(footprints[node] if native is None else [native])

    def _check_elements(self, footprints: list[Footprint]) -> None:
        if any(each.nbytes is None for each in footprints):
            text = "its strides are too irregular to check in time"
            self._reasons.append(Reason("unknown", text))
        elif any(each.nbytes != each.element_bytes for each in footprints):
            text = "its elements share memory, so writing one changes others"
            self._reasons.append(Reason("shared", text))

    def _find_versioned(self, scene: Scene, counter: int) -> None:
        for node, fragile in scene.gather(lambda adapter: adapter.versioned(counter)):
            self._aliases[node] = Alias(self._aliases.get(node, Alias(0)).nbytes, True, fragile)

    def renumber(self, new_number: Callable[[int], int | None]) -> None:
        """Nodes that no holder reaches are dropped."""

        def kept(nodes: Iterable[int]) -> Iterator[tuple[int, int]]:
            return ((old, new) for old in nodes if (new := new_number(old)) is not None)

        def kept_edges(edges: Iterable[Edge]) -> Iterator[tuple[Edge, Edge]]:
            for edge in edges:
                if len(ends := [new for _, new in kept(edge)]) == 2:
                    yield edge, (ends[0], ends[1])

        plan = self._plan
        first_name = [name for _, name in self._statement.chain[:1]]
        is_unread = self._statement.has_unread_operand and not plan.checked
        may_be_refused = is_unread and not plan.has("forbidden", "copies")
        self.facts = WriteFacts(
            reasons=tuple(dict.fromkeys(self._reasons)),
            notes=tuple(dict.fromkeys(self._notes + ([UNCHECKED] if may_be_refused else []))),
            named=tuple((new, step) for old, step in self._named for _, new in kept([old])),
            caller=None if self._caller is None else new_number(self._caller),
            own=frozenset(new for _, new in kept(self._own)),
            aliases={new: self._aliases[old] for old, new in kept(self._aliases)},
            buffers=tuple(self._buffers),
            covers={new: self._covers[old] for old, new in kept(self._covers)},
            written_bytes=self._written_bytes,
            causes=tuple(new for _, new in kept(self._causes)),
            data=tuple(new for _, new in kept(self._data)),
            needs_sole_reference=plan.needs_sole_reference,
            bookkeeping=plan.bookkeeping,
            fixes=self._statement.fixes,
            saved=frozenset(new for _, new in kept_edges(self._saved)),
            backward_globals={new: self._globals[old] for old, new in kept_edges(self._globals)},
            is_complete=self._scene.is_complete,
            homes=frozenset(new for _, new in kept_edges(self._homes)),
            is_collective=plan.is_collective,
            is_in_method=self._scope.frame is not None and first_name == ["self"],
            can_be_donated=self._statement.can_be_donated,
            summary=plan.summary,
        )
        # These refer to arrays, and other threads soon go on.
        del self._plan, self._statement, self._scene


def _other_views(
    scene: Scene, device: str, owners: list[tuple[int, int, int, int]], low: int, high: int
) -> Iterator[tuple[int, Footprint]]:
    """What the arrays of other libraries cover, and owners such as a bytearray."""
    listed = set()
    # The whole buffer, for the sake of the neighbours.
    low = min([low, *(address for _, _, address, _ in owners)])
    high = max([high, *(address + nbytes for _, _, address, nbytes in owners)])
    for node, footprint in scene.gather(lambda adapter: adapter.views(device, low, high)):
        listed.add(node)
        if footprint.low < high and low < footprint.high:
            yield node, footprint
    for claim in scene.claims:
        inside = (
            claim.device == device and claim.address < high and low < claim.address + claim.nbytes
        )
        if inside and claim.node not in listed and not claim.leak:
            yield claim.node, Footprint(claim.address, (), (), claim.nbytes)
    for _, node, address, nbytes in owners:
        if scene.heap.object(node) is not None:
            yield node, Footprint(address, (), (), nbytes)


def _cover(footprints: list[Footprint]) -> Cover:
    parts = [
        each.ranges(max(_MOST_RANGES // len(footprints), 1)) for each in footprints[:_MOST_RANGES]
    ]
    ranges = tuple(span for spans, _ in parts for span in spans)
    return Cover(ranges, min((density for _, density in parts), default=1.0))
