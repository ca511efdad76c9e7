"""Which elements of a tensor a write covers, and whether torch's kernels accept it."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from tensorscope._native.heap.memory import Memory
from tensorscope.adapters.base.devices import first_byte
from tensorscope.adapters.base.masks import check_masks
from tensorscope.adapters.base.samples import broadcast_shape, check_shape, is_scalar, rehearsal
from tensorscope.adapters.base.stored import imported, is_instance
from tensorscope.adapters.base.strides import Layout, swapped
from tensorscope.adapters.base.versions import title_of
from tensorscope.adapters.base.writes import (
    Copy,
    NotAWrite,
    Operand,
    Plan,
    Setter,
    Target,
    Write,
    picked_by_data,
    require_inherited,
)
from tensorscope.adapters.numpy.writes import ArrayTarget
from tensorscope.adapters.torch.access import gradient_of, require_supported_version, unobserved
from tensorscope.adapters.torch.structs import version_counter
from tensorscope.adapters.torch.views import field_of, layout_of, may_be_stale, view_origin
from tensorscope.adapters.torch.writes.autograd import check_autograd
from tensorscope.adapters.torch.writes.tensor import TensorFacts, names, operation_of
from tensorscope.adapters.torch.writes.view_methods import VIEW_METHODS, view_by
from tensorscope.model.writes import NO_INDEX, Undecided

_WRITE_NO_DATA = names("requires_grad detach share_memory rename")
_RESHAPES = names("t transpose squeeze unsqueeze as_strided set resize resize_as swapaxes swapdims")
# These skip the check that no two elements share an address.
_TOLERATE_OVERLAP = names("fill zero masked_fill index_put index_fill zeros ones constant")
_NUMPY_DTYPES = names("bool uint8 int8 int16 int32 int64 float16 float32 float64")
_DRAW_FLOATS = names("normal uniform exponential log_normal cauchy")
# Each works element by element, and draws no random numbers, so it can be rehearsed.
_ELEMENTWISE = names(
    "add sub mul div pow remainder fmod floor_divide true_divide copy clamp clip addcmul addcdiv "
    "lerp abs neg exp log sqrt rsqrt sigmoid tanh relu sin cos reciprocal square"
)


def target_for(value: Any) -> Target | None:
    if not is_instance(value, sys.modules["torch"].Tensor):
        return None
    require_supported_version()
    with unobserved() as torch:
        require_inherited(value, torch.Tensor, "__torch_dispatch__", "__getattribute__")
        is_dense = torch._C._has_storage(value) and not field_of(value, "is_nested")
        if not is_dense or field_of(value, "is_meta"):
            raise Undecided("only dense tensors with memory of their own are understood")
        base, data = field_of(value, "_base"), torch._C._data_address(value)
        return _TensorTarget(
            value,
            layout_of(value, first_byte(str(field_of(value, "device")), data)),
            is_inference=torch._C.TensorBase.is_inference(value),
            requires_grad=field_of(value, "requires_grad"),
            is_leaf=(base is None or not may_be_stale(value, base)) and field_of(value, "is_leaf"),
            views_leaf=base is not None and field_of(base, "is_leaf"),
            origin=view_origin(value),
            counter=version_counter(Memory(), field_of(value, "_cdata")),
        )


class _TensorTarget(TensorFacts):
    outranks_numpy = True
    setters: ClassVar[Mapping[str, Setter]] = {
        "data": "rebinds",
        "grad": "rebinds",
        "real": "writes",
        "imag": "writes",
    }

    def _viewing(self, layout: Layout) -> _TensorTarget:
        views_leaf = self.views_leaf or self.is_leaf
        return replace(self, layout=layout, is_leaf=False, views_leaf=views_leaf)

    def _field(self, name: str) -> Any:
        if name == "dtype" and self.part_dtype is not None:
            return self.part_dtype
        with unobserved():
            return field_of(self.value, name)

    def attribute(self, name: str) -> object:
        require_inherited(self.value, sys.modules["torch"].Tensor, name)
        if name == "data":
            return _TensorTarget(
                self.value, self.layout, self.is_inference, part_dtype=self.part_dtype
            )
        if name == "T":
            return self._viewing(self.layout.transposed())
        if name == "mT":
            return self._viewing(swapped(self.layout, (-2, -1)))
        if name in ("real", "imag") and self._field("dtype").is_complex:
            return self._part(is_imaginary=name == "imag")
        if name == "real":
            return self
        if name == "requires_grad":
            return self.requires_grad
        if name != "grad":
            raise LookupError(name)
        if self.requires_grad != self._field("requires_grad"):
            return None  # it has been detached
        with unobserved():
            return gradient_of(self.value)

    def _part(self, *, is_imaginary: bool) -> _TensorTarget:
        layout, size = self.layout, self.layout.itemsize // 2
        layout = replace(layout, address=layout.address + size * is_imaginary, itemsize=size)
        return replace(self._viewing(layout), part_dtype=self._field("dtype").to_real())

    def call_with(
        self, name: str, arguments: tuple[object, ...], keywords: Mapping[str, object]
    ) -> Target:
        self._require_plain(name)
        if name in VIEW_METHODS:
            view = view_by(name, arguments, keywords, self.layout, self._field("dtype"))
            if view is None:
                return Copy(self, f"`{name}()` gives a copy here, so the tensor does not change")
            return self if view is self.layout else self._viewing(view)
        match None if arguments or keywords else name:
            # Raising the shared version would make a view that has an `origin` unusable.
            case "detach" if not (self.is_inference or self.origin):
                return _TensorTarget(
                    self.value, self.layout, False, counter=self.counter, part_dtype=self.part_dtype
                )
            case "cpu" if self._field("is_cpu"):
                return self
            case "cpu":
                return Copy(self, "`cpu()` gives a copy here, so the tensor does not change")
            case "numpy":
                return self._as_array()
        raise LookupError(name)

    def shape(self) -> tuple[int, ...]:
        self._require_plain("shape", "size", "ndim", "dim", "numel", "__len__")
        return self.layout.shape

    def permutation(self) -> str:
        return "torch.randperm"

    def _as_array(self) -> ArrayTarget:
        """Autograd does not notice a write to this."""
        numpy, dtype = imported("numpy"), str(self._field("dtype")).removeprefix("torch.")
        with unobserved() as torch:
            if self.requires_grad and torch.is_grad_enabled():
                raise Undecided("`numpy()` refuses a tensor that requires grad", "forbidden")
            base = torch._C.TensorBase
            is_lazy = base.is_neg(self.value) or base.is_conj(self.value)
            is_lazy |= torch._C._is_cow_tensor(self.value)
        if numpy is None or is_lazy or dtype not in _NUMPY_DTYPES or not self._field("is_cpu"):
            raise LookupError("numpy")
        return ArrayTarget(self.value, self.layout, numpy.dtype(dtype), True, "", is_view=True)

    def item(self, index: object) -> object:
        view = self._view(index)
        return picked_by_data(self, index) if view is None else self._viewing(view)

    def _view(self, index: object) -> Layout | None:
        for part in index if type(index) is tuple else (index,):
            if type(part) is slice and type(part.step) is int and part.step < 0:
                raise Undecided("torch has no slices with a negative step", "forbidden")
        return self.layout.view(index)

    def is_mask(self) -> bool:
        return self._field("dtype") is sys.modules["torch"].bool

    def operand(self) -> Operand:
        shape = self.layout.shape
        with unobserved() as torch:
            sample = torch.ones((1,) if shape else (), dtype=self._field("dtype"), device="cpu")
        return Operand(sample, shape, self.requires_grad, self)

    def plan(self, write: Write) -> Plan:
        self._require_understood(write)
        if write.how == "operator" and write.name == "matmul" and write.index is NO_INDEX:
            return Plan().add("copies", "torch has no in-place `@=`, so the name gets a new tensor")
        is_parameter = is_instance(self.value, sys.modules["torch"].nn.Parameter)
        # A clone of a parameter is not one, and no optimizer would know it.
        plan = Plan(version_counter=self.counter, copy="" if is_parameter else ".clone()")
        view = self._view(write.index)
        plan.cover(self.value, self.layout, write.index, str(self._field("device")))
        with unobserved() as torch:
            if torch._C._is_cow_tensor(self.value):
                plan.add("unknown", "its storage is a lazy clone, which a write copies if shared")
        if self.counter is None:
            plan.add("unknown", f"{title_of('torch')} hides its version counters")

        written = self if write.index is NO_INDEX or view is None else self._viewing(view)
        check_autograd(written, write, plan)
        if view is not None:
            written._check_overlap(write, plan)
        check_masks(write, self.layout.shape, plan)
        if extent := write.value_extent:
            if extent.is_list:
                verb = "assign" if write.how == "assign" else "compute with"
                plan.refuse_operand(f"torch does not {verb} a list or tuple: make it a tensor")
            elif extent.labels is not None and write.how == "assign":
                plan.refuse_operand("torch does not assign a series: make it a tensor")
        if write.is_out:
            self._check_resizing(write, plan)
        self._rehearse(write, None if view is None else view.shape, plan)
        return plan

    def _require_understood(self, write: Write) -> None:
        torch, name = sys.modules["torch"], write.name
        if write.how == "method":
            if name == "backward":
                raise Undecided("`backward()` adds to the gradient of every leaf in its graph")
            if not name.endswith("_") or name[0] == "_" or operation_of(write) in _WRITE_NO_DATA:
                raise NotAWrite
            if not hasattr(torch.Tensor, name):
                raise Undecided(f"tensors have no method `{name}`", "forbidden")
        if operation_of(write) in _RESHAPES:
            raise Undecided(f"`{name}` changes the tensor's shape or storage, not its elements")
        self._require_plain(write.method, "__setitem__")

    def _require_plain(self, *methods: str) -> None:
        torch = sys.modules["torch"]
        if not is_instance(self.value, torch.nn.Parameter):
            require_inherited(self.value, torch.Tensor, "__torch_function__")
        require_inherited(self.value, torch.Tensor, *methods)

    def _check_overlap(self, write: Write, plan: Plan) -> None:
        shape, strides = self.layout.shape, self.layout.strides
        if 0 in shape or operation_of(write) in _TOLERATE_OVERLAP:
            return
        if any(size > 1 and stride == 0 for size, stride in zip(shape, strides, strict=True)):
            plan.add("forbidden", "it has a zero stride, as after expand, so its elements coincide")
            return
        for operand, node in zip(write.operands, write.operand_nodes, strict=True):
            source = operand.target if operand else None
            if not (isinstance(source, _TensorTarget) and _is_elementwise(write)):
                continue
            with unobserved() as torch:
                storages = {torch._C._storage_address(each.value) for each in (self, source)}
            if len(storages) == 1 and _overlap_in_part(self.layout, source.layout):
                plan.add("forbidden", "torch refuses an operand that overlaps the target in part")
                plan.overlapping.append(node)

    def _check_resizing(self, write: Write, plan: Plan) -> None:
        """torch resizes `out` to fit the result, and then writes past the end of a view."""
        shapes = [operand.shape for operand in write.operands if operand]
        if _is_elementwise(write) and len(shapes) == len(write.operands) > 0:
            if broadcast_shape(*shapes) != self.layout.shape:
                plan.add("unknown", "`out` has another shape than the result, so torch resizes it")
            return
        with unobserved() as torch:
            storage_bytes = torch._C.TensorBase.untyped_storage(self.value).nbytes()
        if not 0 < math.prod(self.layout.shape) * self.layout.itemsize == storage_bytes:
            plan.add("unknown", "if the result has another shape, torch writes beyond `out`")

    def _rehearse(self, write: Write, shape: tuple[int, ...] | None, plan: Plan) -> None:
        torch = sys.modules["torch"]
        dtype = self._field("dtype")
        if operation_of(write) in _DRAW_FLOATS and not (
            dtype.is_floating_point or dtype.is_complex
        ):
            plan.refuse_operand(f"`{write.name}` draws floats, and the tensor is {dtype}")
        if write.how == "function" or not _is_elementwise(write):
            has_arguments = bool(write.operands or write.keywords)
            plan.checked = not has_arguments or operation_of(write) in _TOLERATE_OVERLAP
            return
        operands = [each for each in write.operands if each]
        has_scalar_keywords = all(map(is_scalar, write.keywords.values()))
        plan.checked = len(operands) == len(write.operands) and has_scalar_keywords
        if not plan.checked and write.name != "truediv":
            return
        # True division gives floats, whatever the divisor is.
        samples = [*map(_sample_of, operands)] if plan.checked else [1]
        with rehearsal("torch", plan), unobserved(), torch.no_grad():
            element = torch.ones(1, dtype=dtype, device="cpu")
            if write.how == "assign":
                element[...] = samples[0]
            else:
                owner = operator if write.how == "operator" else torch.Tensor
                result = getattr(owner, write.method)(element, *samples, **write.keywords)
                if result is not element:
                    text = "torch leaves this operator to NumPy, which may make a new tensor"
                    plan.add_incurable("unknown", text)
        for operand in operands:
            check_shape(operand, shape, plan, assign=write.how == "assign")


def _sample_of(operand: Operand) -> Any:
    """torch takes some of NumPy's scalars, but no array, even one without axes."""
    target = operand.target
    is_array = operand.shape or (isinstance(target, ArrayTarget) and not target.is_element)
    if is_array or is_scalar(operand.sample) or type(operand.sample) is sys.modules["torch"].Tensor:
        return operand.sample
    return operand.sample[()]


def _is_elementwise(write: Write) -> bool:
    if write.how == "operator":
        return write.name != "matmul"
    return operation_of(write) in _ELEMENTWISE


def _overlap_in_part(a: Layout, b: Layout) -> bool:
    """torch looks only where both fill their address ranges."""
    first, second = a.footprint(), b.footprint()
    for each in (first, second):
        if not each.element_bytes or not each.element_bytes == each.nbytes == each.high - each.low:
            return False
    if (first.low, first.high) == (second.low, second.high):
        return a.strides != b.strides
    return first.low < second.high and second.low < first.high
