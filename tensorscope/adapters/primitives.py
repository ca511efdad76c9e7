"""Our own tensors, whose memory follows their count and not their Python objects.

Each live Buffer gets a second node, for its count. Whatever has taken a reference holds that node.
A borrow, or a name for the Buffer that took no reference, only looks at it.
"""

import gc
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tensorscope._native.heap.interpreter import tracked_instances
from tensorscope._native.tensor import introspect, records
from tensorscope._native.tensor.export import Export
from tensorscope._native.tensor.foreign import Lease
from tensorscope._native.writes.footprint import Footprint
from tensorscope.adapters.base.allocator import Allocator, Owner
from tensorscope.adapters.base.heap import HeapAdapter, Reader
from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.base.stored import getter, is_instance, type_name
from tensorscope.adapters.base.strides import Layout
from tensorscope.adapters.base.writes import Moorings, NotAWrite, Plan, Target, Write, WriteRules
from tensorscope.adapters.numpy.writes import ArrayTarget
from tensorscope.model.findings import CountEvent, Site
from tensorscope.model.graph import BORROWED, VIEW, Kind, Role
from tensorscope.model.units import plural
from tensorscope.model.writes import NO_INDEX, Undecided
from tensorscope.tensor import Buffer, RefCounted, Tensor

_COUNT = Kind("Buffer", Role.STORAGE)
_nbytes_of = getter(Tensor, "nbytes")


class PrimitivesAdapter(HeapAdapter):
    def __init__(self, scene: Scene, library: Library) -> None:
        super().__init__(scene, library)
        self._counts: dict[int, int] = {}  # by the node of the Buffer object
        self._views: list[int] = []  # live handles and Buffers

    def readers(self) -> Mapping[type, Reader]:
        return {
            Buffer: self._read_buffer,
            RefCounted: self._read_counted,
            Tensor: self._read_handle,
            Export: self._read_export,
        }

    def _read_counted(self, node: int, counted: RefCounted) -> None:
        """An unmatched incref pins its object, and stays unexplained so that it shows as native."""
        name, heap = type_name(type(counted)), self.scene.heap
        unmatched = introspect.unmatched_increfs(counted)
        sites = ", ".join(str(self._site(site) or "native code") for site in unmatched)
        detail = f"{name} with {plural(sum(unmatched.values()), 'unmatched incref')} from {sites}"
        heap.describe(node, Kind(name, Role.OBJECT, detail if unmatched else ""), True)
        if introspect.self_references(counted) and not unmatched:
            heap.explain(node)

    def _read_buffer(self, node: int, buffer: Buffer) -> None:
        self._read_counted(node, buffer)
        if introspect.buffer_facts(buffer).alive:
            self._views.append(node)
            flags = 0 if introspect.has_own_reference(buffer) else BORROWED
            self.scene.heap.link(node, self._count_of(buffer), "", flags | VIEW)

    def _read_handle(self, node: int, handle: Tensor) -> None:
        heap = self.scene.heap
        role, _, buffer, detail = introspect.handle_facts(handle)
        if buffer is None:
            heap.describe(node, Kind("Tensor", Role.ARRAY, "a released Tensor"), True)
            return
        heap.describe(node, Kind("Tensor", Role.ARRAY, detail or "", _nbytes_of(handle)), True)
        self._views.append(node)
        self._link(node, buffer, ".buffer", BORROWED if role == "borrowed" else 0)

    def _read_export(self, node: int, export: Export) -> None:
        self.scene.heap.describe(node, Kind("export", Role.STORAGE), True)
        buffer = introspect.exported_buffer(export)
        if buffer is not None:
            self._link(node, buffer, "", 0)

    def _link(self, node: int, buffer: Buffer, step: str, flags: int) -> None:
        heap = self.scene.heap
        heap.link(node, self._count_of(buffer), step, flags | VIEW)
        if heap.cut(node, heap.node(buffer)):
            heap.link(node, heap.node(buffer), step or ".<buffer>", VIEW)

    def _count_of(self, buffer: Buffer) -> int:
        heap = self.scene.heap
        node = heap.node(buffer)
        if node not in self._counts:
            self._counts[node] = heap.virtual(_COUNT)
            self._link_memory(node, self._counts[node], buffer)
        return self._counts[node]

    def _link_memory(self, node: int, count: int, buffer: Buffer) -> None:
        scene, heap = self.scene, self.scene.heap
        address, nbytes, _, owns_memory, root, owner, dlpack = introspect.buffer_facts(buffer)
        if root is not None:
            heap.cut(node, heap.node(root))
            heap.link(count, self._count_of(root), ".root", VIEW)
            heap.link(count, heap.node(root), ".root", VIEW)
        elif owns_memory:
            heap.own(count, heap.origin("cpu", "tensorscope"), address, nbytes)
        else:
            # The lease on foreign memory ends with the count, so it is the count that holds it.
            for lease in gc.get_referents(buffer):
                if type(lease) is Lease:
                    heap.cut(node, heap.node(lease))
            if dlpack is None:
                found: int | None = heap.node(owner)
            else:
                found = scene.find_owner(dlpack.manager_ctx, "cpu", address, dlpack.deleter)
            scene.claim(count, "cpu", address, nbytes, "unknown", exact=False, owner=found)

    def owner_at(self, address: int, data: int, device: str) -> int | None:
        heap = self.scene.heap
        node = heap.find(address)
        if node is None or type(heap.object(node)) is not Export:
            return None
        buffer = introspect.exported_buffer(heap.object(node))
        facts = None if buffer is None else introspect.buffer_facts(buffer)
        if facts is None or not 0 <= data - facts.address < facts.nbytes:
            return None
        heap.explain(node)
        return node

    def views(self, device: str, low: int, high: int) -> Iterable[tuple[int, Footprint]]:
        for node in self._views if device == "cpu" else ():
            value = self.scene.heap.object(node)
            if is_instance(value, Tensor):
                yield node, layout_of(value).footprint()
            else:
                address, nbytes = introspect.buffer_facts(value)[:2]
                yield node, Footprint(address, (), (), nbytes)

    def native_counts(self, target: object) -> Mapping[str, int]:
        counted = _counted(target)
        if counted is None:
            return {}
        counts = introspect.counters(counted)._asdict()
        unmatched = sum(introspect.unmatched_increfs(counted).values())
        return counts | {"unmatched increfs": unmatched}

    def history(self, target: object) -> Sequence[CountEvent]:
        counted = _counted(target)
        return [
            CountEvent(
                what=event.what
                if event.handle is None
                else f"{event.what} (handle {event.handle})",
                refcount=event.refcount,
                thread=event.thread,
                gil_held=event.gil_held,
                site=self._site(event.site),
            )
            for event in (() if counted is None else introspect.history(counted))
        ]

    def _site(self, site: records.Site | None) -> Site | None:
        if site is None:
            return None
        cell = self.scene.cells.get(site.file)
        return Site(site.file if cell is None else None, cell, site.line, site.function)


def layout_of(handle: Any) -> Layout:
    shape, strides, nbytes, size = (
        getter(Tensor, name)(handle) for name in ("shape", "strides", "nbytes", "size")
    )
    return Layout(introspect.first_element(handle), shape, strides, nbytes // max(size, 1))


def _counted(target: object) -> RefCounted | None:
    if is_instance(target, Tensor):
        return introspect.handle_facts(target).buffer  # type: ignore[arg-type]
    return target if is_instance(target, RefCounted) else None  # type: ignore[return-value]


def target_for(value: Any) -> Target | None:
    if not is_instance(value, Tensor):
        return None
    if introspect.handle_facts(value).role == "released":
        raise Undecided("the handle has been released", "forbidden")
    # Its dtype is NumPy's, which the write itself would import too.
    layout, writeable = layout_of(value), not value.readonly
    return _TensorTarget(value, layout, value.dtype, writeable, copy="", gives_scalars=False)


def moorings_of(value: Any) -> Moorings | None:
    """The user's handle may be released at any line."""
    return Moorings(value.share()) if is_instance(value, Tensor) else None


class _TensorTarget(ArrayTarget):
    can_be_donated = True
    is_ndarray = False

    def attribute(self, name: str) -> object:
        if name != "T":
            raise LookupError(name)
        return super().attribute(name)

    def call(self, name: str, arguments: tuple[object, ...]) -> Target:
        raise LookupError(name)

    def plan(self, write: Write) -> Plan:
        if write.how == "method" and write.name != "copy_from":
            raise NotAWrite
        if write.how != "method" and self.dtype.name != "bfloat16":
            return super().plan(write)
        plan = Plan(checked=False)
        plan.cover(self.value, self.layout, NO_INDEX)
        if not self.writeable:
            plan.add("forbidden", "the tensor is read-only")
        if write.how in ("operator", "function"):
            plan.add("forbidden", "bfloat16 has no arithmetic")
        return plan


def _owners(sizes: Container[int]) -> Iterator[Owner]:
    for tensor in tracked_instances(Tensor):
        if (
            buffer := introspect.handle_facts(tensor).buffer
        ) is not None and tensor.nbytes in sizes:
            address = introspect.buffer_facts(buffer).address
            yield Owner(address, tensor.nbytes, str(tensor.dtype), tensor.shape)


LIBRARY = Library(
    "tensorscope",
    "tensorscope.tensor",
    heap=PrimitivesAdapter,
    understood=("tensorscope",),
    allocator=Allocator(owners=_owners),
    writes=WriteRules(
        target_for, is_mutator=lambda name, owner: name == "copy_from", moorings_of=moorings_of
    ),
)
