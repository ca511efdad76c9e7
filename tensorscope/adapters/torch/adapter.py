from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from types import MappingProxyType
from typing import Any

from tensorscope._native.writes.footprint import Footprint
from tensorscope.adapters.numpy import describe_layout
from tensorscope.adapters.protocol import Adapter, Describer, Reader
from tensorscope.adapters.scene import Scene
from tensorscope.adapters.stored import getter, is_instance, stored_attributes, type_name
from tensorscope.adapters.torch.autograd import Autograd
from tensorscope.adapters.torch.layout import version_counter
from tensorscope.adapters.torch.storages import Storages
from tensorscope.adapters.torch.views import layout_of, may_be_stale, view_origin
from tensorscope.model.graph import HIDDEN, INFERRED, NO_POSITION, VIEW, DeviceTotals, Kind, Role

_MEMBER_TABLES = ("_modules", "_parameters", "_buffers")
_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_bsr": ("crow_indices", "col_indices", "values"),
    "torch.sparse_csc": ("ccol_indices", "row_indices", "values"),
    "torch.sparse_bsc": ("ccol_indices", "row_indices", "values"),
}


class TorchAdapter(Adapter):
    library = "torch"
    module = "torch.optim"
    attribute_tables = MappingProxyType(
        {Role.LAYER: _MEMBER_TABLES, Role.LAYER_LIST: _MEMBER_TABLES}
    )

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._torch: Any = sys.modules["torch"]
        self._base = base = self._torch._C.TensorBase
        self._address, self._dtype, self._shape, self._is_cpu, self._device = (
            getter(base, name) for name in ("_cdata", "dtype", "shape", "is_cpu", "device")
        )
        self._is_leaf, self._retains_grad, self._grad, self._grad_fn = (
            getter(base, name) for name in ("is_leaf", "retains_grad", "grad", "grad_fn")
        )
        self._view_base, self._requires_grad = getter(base, "_base"), getter(base, "requires_grad")
        self._use_count, self._has_storage = base._use_count, self._torch._C._has_storage
        self._is_nested = getter(base, "is_nested")
        self._kinds: dict[tuple[int, object, object, bool], Kind] = {}
        self._has_graph = False
        self._reinterpreting: dict[int, list[int]] = defaultdict(list)  # views, by their base

    # Both probe torch's structs, which a process without tensors or graphs can do without.
    @cached_property
    def _storages(self) -> Storages:
        return Storages(self.scene)

    @cached_property
    def _autograd(self) -> Autograd:
        self._has_graph = True
        return Autograd(self.scene, self._storages)

    def readers(self) -> Mapping[type, Reader]:
        return {
            self._base: self._read_tensor,
            self._torch._C.StorageBase: self._read_storage,
            self._torch._C._autograd.SavedTensor: self._read_saved,
            self._torch.nn.Module: self._read_layer,
            self._torch._C.ScriptModule: self._read_script_module,
        }

    @contextmanager
    def reading(self) -> Iterator[None]:
        # Without these, even the base class's descriptors call a subclass's or a mode's override.
        with self._torch._C.DisableTorchFunction(), self._torch._C._DisableTorchDispatch():
            yield

    def roles(self) -> Mapping[type, Role]:
        return {
            self._torch.nn.Module: Role.LAYER,
            self._torch.optim.Optimizer: Role.OPTIMIZER,
            self._torch.utils.data.Dataset: Role.STORE,
        }

    def describers(self) -> Mapping[type, Describer]:
        return dict.fromkeys(
            (self._torch.nn.Sequential, self._torch.nn.ModuleList), _describe_layers
        )

    def add_roots(self) -> None:
        tables = vars(self._torch.nn.modules.module)
        self._describe_hooks(tables.get(f"_global{name}") for name in _HOOK_TABLES)

    def _read_tensor(self, node: int, tensor: Any) -> None:
        heap, storages = self.scene.heap, self._storages
        use_count = self._use_count(tensor)
        address = self._address(tensor)
        storages.tensors[address] = node
        # While C++ has other owners, it holds one reference to the Python object for them all.
        if use_count > 1:
            heap.explain(node)
            storages.owners[address] += use_count - 1

        device = "cpu" if self._is_cpu(tensor) else str(self._device(tensor))
        if self._has_storage(tensor):
            has_memory = storages.link_tensor(node, tensor, address, device)
        else:
            has_memory = self._read_parts(node, tensor, device)
        requires_grad = self._requires_grad(tensor)
        heap.describe(node, self._describe(tensor, has_memory, requires_grad), True)

        base = self._view_base(tensor)
        if base is not None:
            self._hold_tensor(node, base, "._base", HIDDEN | VIEW)
            if self._dtype(base) is not self._dtype(tensor) or self._base.is_conj(tensor):
                self._reinterpreting[self._address(base)].append(node)
        if base is not None and may_be_stale(tensor, base):
            return  # the base's graph includes the view's old one
        is_leaf = not requires_grad or self._is_leaf(tensor)
        if is_leaf or self._retains_grad(tensor):
            grad = self._grad(tensor)
            if grad is not None:
                self._hold_tensor(node, grad, ".grad", HIDDEN)
        if not is_leaf:
            self._autograd.read_from(node, self._grad_fn(tensor), device)

    def _hold_tensor(self, node: int, tensor: object, step: str, flags: int) -> None:
        self._storages.owners[self._address(tensor)] -= 1
        self.scene.heap.link(node, self.scene.heap.node(tensor), step, flags)

    def _read_parts(self, node: int, tensor: Any, device: str) -> bool:
        """Read a tensor that keeps its data in other tensors."""
        functorch = self._torch._C._functorch
        layout = str(getter(self._base, "layout")(tensor))
        if functorch.is_functorch_wrapped_tensor(tensor):
            self._hold_tensor(node, functorch.get_unwrapped(tensor), ".<unwrapped>", HIDDEN | VIEW)
        elif layout in _SPARSE_PARTS:
            for name in _SPARSE_PARTS[layout]:
                with self._torch.no_grad():
                    part = getattr(self._base, name)(tensor)
                part_node = self.scene.heap.virtual(self._describe(part, True))
                self.scene.heap.link(node, part_node, f".{name}()", HIDDEN)
                self._storages.link_alias(part_node, part, self._address(part), device)
        elif device != "meta":
            nbytes = self._base.numel(tensor) * self._base.element_size(tensor)
            self.scene.heap.own(node, self.scene.heap.origin(device, "torch", False), 0, nbytes)
        return False

    def _describe(self, tensor: Any, has_memory: bool, requires_grad: bool = False) -> Kind:
        cls, dtype = type(tensor), self._dtype(tensor)
        # The shape of a tensor without memory may be symbolic, or computed by its subclass.
        plain = has_memory and not self._is_nested(tensor)
        key = id(cls), dtype, self._shape(tensor) if plain else None, requires_grad
        kind = self._kinds.get(key)
        if kind is None:
            role = Role.PARAMETER if is_instance(tensor, self._torch.nn.Parameter) else Role.ARRAY
            kind = Kind(type_name(cls), role)
            if plain:
                shape = self._shape(tensor)
                detail = describe_layout(str(dtype).removeprefix("torch."), shape)
                nbytes = max(shape.numel() * dtype.itemsize, 1)
                # A clone is no parameter, and its graph keeps the original.
                copy = "" if requires_grad or role is Role.PARAMETER else ".clone()"
                kind = kind._replace(detail=detail, nbytes=nbytes, copy=copy)
            self._kinds[key] = kind
        return kind

    def _read_storage(self, node: int, storage: Any) -> None:
        base = self._torch._C.StorageBase
        self.scene.heap.explain(node)  # as for a tensor
        self.scene.heap.describe(node, Kind(type_name(type(storage)), Role.STORAGE), True)
        device = str(getter(base, "device")(storage))
        self._storages.link_storage(node, storage, device)

    def _read_saved(self, node: int, saved: object) -> None:
        # A checkpoint keeps its inputs in these.
        self.scene.heap.describe(node, Kind("a checkpoint", Role.AUTOGRAD))
        self._autograd.hold_saved(node, saved, ".<saved input>", NO_POSITION)

    def _read_layer(self, node: int, layer: object) -> None:
        self._describe_hooks(map(stored_attributes(layer).get, _HOOK_TABLES))

    def _describe_hooks(self, tables: Iterable[Any]) -> None:
        heap = self.scene.heap
        for table in tables:
            for hook in list(dict.values(table)) if is_instance(table, dict) else ():
                heap.describe(heap.node(hook), Kind(type_name(type(hook)), Role.HOOK))

    def _read_script_module(self, node: int, module: object) -> None:
        native = self._torch._C
        for table in (native.ParameterDict, native.BufferDict):
            for name, tensor in table(module).items():
                if tensor is not None:
                    self._hold_tensor(node, tensor, f".getattr({name!r})", HIDDEN)

    def owner_at(self, address: int, data: int, device: str) -> int | None:
        return self._storages.owner_at(address, data, device)

    def finish(self) -> None:
        if self._reinterpreting:
            with self.reading():
                self._link_inputs_of_views()
        if self._has_graph:
            self._autograd.finish()
        self._storages.report_unexplained()

    def _link_inputs_of_views(self) -> None:
        """A view such as `x[1:].real` keeps the tensor that it was made from, to undo itself."""
        heap, storages = self.scene.heap, self._storages
        for address in [address for address, count in storages.owners.items() if count > 0]:
            node = storages.tensors[address]
            if (tensor := heap.object(node)) is None:
                continue
            base = self._view_base(tensor)
            views = self._reinterpreting.get(address if base is None else self._address(base), [])
            for view in [view for view in views if view != node][: storages.owners[address]]:
                views.remove(view)
                self._hold_tensor(view, tensor, ".<input>", HIDDEN | INFERRED | VIEW)

    def graphs(self) -> Autograd | None:
        """What has been read of autograd's graphs, if there are any."""
        return self._autograd if self._has_graph else None

    def lenders(self) -> Iterable[tuple[int, str, int, int]]:
        spans = self._storages.table.spans_of(set(self.scene.heap.unexplained_nodes()))
        return [(node, *spans[node]) for node in sorted(spans)]

    def views(self, device: str, low: int, high: int) -> Iterable[tuple[int, Footprint]]:
        heap = self.scene.heap
        with self.reading():
            for node, address, nbytes in self._storages.table.users_between(device, low, high):
                tensor = heap.object(node)
                if is_instance(tensor, self._base) and not self._is_nested(tensor):
                    yield node, layout_of(tensor, address).footprint()
                else:
                    yield node, Footprint(address, (), (), nbytes)

    def versioned(self, counter: int) -> Iterable[tuple[int, bool]]:
        requires_grad = self._requires_grad
        with self.reading():
            for address, node in self._storages.tensors.items():
                if version_counter(address) == counter:
                    tensor = self.scene.heap.object(node)
                    yield (
                        node,
                        tensor is not None and requires_grad(tensor) and bool(view_origin(tensor)),
                    )

    def native_counts(self, target: object) -> Mapping[str, int]:
        if not is_instance(target, self._base):
            return {}
        native = self._torch._C
        with self.reading():
            counts = {"tensor": self._base._use_count(target)}
            if native._has_storage(target):
                counts["storage"] = native._storage_Use_Count(native._storage_address(target))
        return counts

    @classmethod
    def return_free_memory(cls) -> None:
        cuda = sys.modules["torch"].cuda
        if cuda.is_initialized():
            cuda.empty_cache()

    def device_totals(self) -> Iterable[DeviceTotals]:
        cuda = self._torch.cuda
        for index in range(cuda.device_count()) if cuda.is_initialized() else ():
            if reserved := cuda.memory_reserved(index):
                yield DeviceTotals(f"cuda:{index}", cuda.memory_allocated(index), reserved)


def _describe_layers(layers: object) -> Kind:
    # A slice of a Sequential keeps its old names, which are then no indexes.
    names = list(stored_attributes(layers)["_modules"])
    numbered = names == [str(index) for index in range(len(names))]
    return Kind(type_name(type(layers)), Role.LAYER_LIST if numbered else Role.LAYER)
