"""Writes to torch tensors: what autograd allows, and which version counter they raise."""

from __future__ import annotations

import operator
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from tensorscope.adapters.layout import Layout
from tensorscope.adapters.stored import base_classes, is_instance, stored_attributes
from tensorscope.adapters.torch.layout import is_plain_allocation, version_counter
from tensorscope.adapters.torch.views import field_of, layout_of, may_be_stale, view_origin
from tensorscope.adapters.writes.numpy import WHOLE_TARGET, is_scalar
from tensorscope.adapters.writes.protocol import (
    Exclusive,
    NotAWrite,
    Operand,
    Plan,
    Region,
    Target,
    Write,
    broadcasts,
    first_line,
    require_inherited,
    special_method,
)
from tensorscope.model.writes import NO_INDEX, Undecided


def _names(text: str) -> frozenset[str]:
    return frozenset(f"{name}_" for name in text.split())


_NO_DATA = _names("requires_grad detach share_memory rename")
_RESHAPES = _names(
    "t transpose squeeze unsqueeze as_strided set resize resize_as swapaxes swapdims"
)
# These skip the check that no two elements share an address.
_TOLERATE_OVERLAP = _names("fill zero masked_fill index_put index_fill zeros ones constant")
_ARITHMETIC = _names("add sub mul div pow remainder fmod floor_divide true_divide copy")
_UNARY = _names("abs neg exp log sqrt rsqrt sigmoid tanh relu sin cos reciprocal square")
_SAVE_THEIR_OPERAND = _names("mul div true_divide pow") | {"mul", "truediv", "pow"}


@contextmanager
def unobserved() -> Iterator[Any]:
    """Gives torch, with every mode and subclass override switched off."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield torch


def target_for(value: Any) -> Target | None:
    if not is_instance(value, sys.modules["torch"]._C.TensorBase):
        return None
    with unobserved() as torch:
        require_inherited(value, torch.Tensor, "__torch_dispatch__", "__getattribute__")
        if (
            not torch._C._has_storage(value)
            or field_of(value, "is_nested")
            or field_of(value, "is_meta")
        ):
            raise Undecided("only dense tensors with memory of their own are understood")
        base = field_of(value, "_base")
        history = _History(
            requires_grad=field_of(value, "requires_grad"),
            is_leaf=(base is None or not may_be_stale(value, base)) and field_of(value, "is_leaf"),
            views_leaf=base is not None and field_of(base, "is_leaf"),
            origin=view_origin(value),
            is_inference=torch._C.TensorBase.is_inference(value),
            counter=version_counter(field_of(value, "_cdata")),
        )
        return _TensorTarget(value, layout_of(value, torch._C._data_address(value)), history)


def written_argument(owner: Any, name: str, function: Any) -> int | None:
    torch = sys.modules["torch"]
    if is_instance(function, torch.nn.Module):
        return 0 if stored_attributes(function).get("inplace") is True else None
    modules = (torch, torch.nn.init, torch.nn.functional)
    known = name.endswith("_") and any(vars(module).get(name) is function for module in modules)
    return 0 if known and function is not None else None


def exclusive(tensor: Any) -> Exclusive | None:
    with unobserved() as torch:
        if (
            type(tensor) is not torch.Tensor
            or not torch._C._has_storage(tensor)
            or tensor.is_nested
        ):
            return None
        storage = torch._C._storage_address(tensor)
        if tensor._use_count() > 1 or torch._C._storage_Use_Count(storage) > 1:
            return None
        if tensor.requires_grad or tensor.is_inference() or not tensor.is_contiguous():
            return None
        if not is_plain_allocation(storage):
            return None
        return Exclusive(torch.Tensor, tensor.dtype, tuple(tensor.shape), tensor.nbytes, False)


def member_of(value: Any, key: object, *, is_item: bool) -> Any:
    nn = sys.modules["torch"].nn
    if not is_instance(value, nn.Module):
        raise LookupError(key)
    state = stored_attributes(value)
    members = {**state["_modules"], **state["_buffers"], **state["_parameters"]}
    if is_item:
        containers = (
            nn.Sequential,
            nn.ModuleList,
            nn.ModuleDict,
            nn.ParameterList,
            nn.ParameterDict,
        )
        owner = next((c for c in base_classes(type(value)) if "__getitem__" in vars(c)), None)
        if not any(owner is container for container in containers):
            raise LookupError(key)
        if type(key) is int:
            return list(members.values())[key]
    return members[key]


@dataclass(frozen=True, slots=True)
class _History:
    """What autograd knows of a tensor."""

    requires_grad: bool = False
    is_leaf: bool = True
    views_leaf: bool = False
    origin: str | None = None
    is_inference: bool = False
    counter: int | None = 0  # None if it could not be read


class _TensorTarget(Target):
    def __init__(self, value: Any, layout: Layout, history: _History) -> None:
        super().__init__(value)
        self.layout, self.history = layout, history

    def _viewing(self, layout: Layout) -> _TensorTarget:
        history = self.history
        views_leaf = history.views_leaf or history.is_leaf
        return _TensorTarget(
            self.value, layout, replace(history, is_leaf=False, views_leaf=views_leaf)
        )

    def attribute(self, name: str) -> object:
        require_inherited(self.value, sys.modules["torch"].Tensor, name)
        if name == "data":
            history = _History(is_inference=self.history.is_inference)
            return _TensorTarget(self.value, self.layout, history)
        if name == "T":
            return self._viewing(self.layout.transposed())
        if name != "grad":
            raise LookupError(name)
        with unobserved():
            has_grad = self.history.is_leaf or field_of(self.value, "retains_grad")
            return field_of(self.value, "grad") if has_grad else None

    def item(self, index: object) -> object:
        view = self._view(index)
        if view is None:
            raise Undecided(
                "indexing with data gives a copy or a view, and only running shows which"
            )
        return self._viewing(view)

    def _view(self, index: object) -> Layout | None:
        for part in index if type(index) is tuple else (index,):
            if type(part) is slice and type(part.step) is int and part.step < 0:
                raise Undecided("torch has no slices with a negative step", "forbidden")
        return self.layout.view(index)

    def operand(self) -> Operand:
        with unobserved() as torch:
            dtype, shape = field_of(self.value, "dtype"), self.layout.shape
            sample = torch.ones((1,) if shape else (), dtype=dtype, device="cpu")
        return Operand(sample, shape, self.history.requires_grad, self)

    def plan(self, write: Write) -> Plan:
        torch = sys.modules["torch"]
        is_inplace = write.name.endswith("_") and not write.name.startswith("_")
        if write.how == "method" and (not is_inplace or write.name in _NO_DATA):
            raise NotAWrite
        if write.how == "method" and not hasattr(torch.Tensor, write.name):
            raise Undecided(f"tensors have no method `{write.name}`", "forbidden")
        if write.name in _RESHAPES:
            raise Undecided(
                f"`{write.name}` changes the tensor's shape or storage, not its elements"
            )
        if not is_instance(self.value, torch.nn.Parameter):
            require_inherited(self.value, torch.Tensor, "__torch_function__")
        require_inherited(self.value, torch.Tensor, special_method(write), "__setitem__")
        if write.name == "matmul":
            return Plan().add("copies", "torch has no in-place `@=`, so the name gets a new tensor")

        view = self._view(write.index)
        written = self if write.index is NO_INDEX or view is None else self._viewing(view)
        pieces = self.layout.pieces(write.index)
        with unobserved():
            device = str(field_of(self.value, "device"))
            is_lazy = torch._C._is_cow_tensor(self.value)
        plan = Plan(version_counter=self.history.counter, notes=[WHOLE_TARGET] * (pieces is None))
        plan.copy = "" if is_instance(self.value, torch.nn.Parameter) else ".clone()"
        for piece in [self.layout] if pieces is None else pieces:
            plan.regions.append(Region(device, piece.footprint(), self.value))
        if is_lazy:
            plan.add("unknown", "its storage is a lazy clone, which a write copies if still shared")
        if self.history.counter is None:
            plan.add("unknown", "this version of torch hides its version counters")
        written._check_autograd(write, plan)
        if view is not None:
            written._check_overlap(write, plan)
        self._rehearse(write, None if view is None else view.shape, plan)
        return plan

    def _check_autograd(self, write: Write, plan: Plan) -> None:
        torch, history = sys.modules["torch"], self.history
        if history.is_inference and not torch.is_inference_mode_enabled():
            plan.add(
                "forbidden",
                "it is an inference tensor, and torch raises only after it has changed the data",
            )
        operands = [operand for operand in write.operands if operand is not None]
        records = history.requires_grad or any(operand.requires_grad for operand in operands)
        # The functions of torch.nn.init switch gradients off themselves.
        is_init = (
            write.function is not None and vars(torch.nn.init).get(write.name) is write.function
        )
        if not (records and torch.is_grad_enabled()) or is_init:
            if history.origin and history.requires_grad:
                plan.add("shared", f"it {history.origin}, so any later use with gradients raises")
            return

        if write.how == "function" and "out" in write.keywords:
            plan.add(
                "forbidden", "functions with out= do not record gradients, and this needs them"
            )
        elif history.origin:
            plan.add(
                "forbidden", f"it {history.origin}, and autograd cannot record a write to that"
            )
        elif history.requires_grad and (history.is_leaf or history.views_leaf):
            what = "a leaf" if history.is_leaf else "a view of a leaf"
            plan.add(
                "forbidden", f"it is {what} that requires grad, and gradients are being recorded"
            )
            plan.fix = lambda *parts: "with torch.no_grad():\n" + textwrap.indent(parts[-1], "    ")
        elif write.name in _SAVE_THEIR_OPERAND and any(
            isinstance(each.target, _TensorTarget)
            and each.target.history.counter == history.counter
            for each in operands
        ):
            plan.add("shared", "it overwrites an operand that its own backward() needs")

    def _check_overlap(self, write: Write, plan: Plan) -> None:
        shape, strides = self.layout.shape, self.layout.strides
        source = write.value.target if write.value else None
        if 0 in shape or write.name in _TOLERATE_OVERLAP:
            return
        if any(size > 1 and stride == 0 for size, stride in zip(shape, strides, strict=True)):
            plan.add("forbidden", "it has a zero stride, as after expand, so its elements coincide")
        elif isinstance(source, _TensorTarget) and (
            write.how in ("operator", "assign") or write.name in _ARITHMETIC
        ):
            with unobserved() as torch:
                storages = {torch._C._storage_address(each.value) for each in (self, source)}
            if len(storages) == 1 and _overlap_in_part(self.layout, source.layout):
                plan.add("forbidden", "torch refuses an operand that overlaps the target in part")

    def _rehearse(self, write: Write, shape: tuple[int, ...] | None, plan: Plan) -> None:
        """Make the same write to one element of our own, to learn if torch accepts its types."""
        torch, value = sys.modules["torch"], write.value
        is_unary = write.how == "method" and write.name in _UNARY
        if write.how == "any" or (write.how == "method" and not write.operands and not is_unary):
            return
        known = write.how in ("operator", "assign") or (
            write.how == "method" and write.name in _ARITHMETIC and not write.keywords
        )
        usable = value is not None and (
            is_scalar(value.sample) or type(value.sample) is torch.Tensor
        )
        plan.checked = is_unary or (known and usable)
        if not plan.checked and write.name != "truediv":
            plan.checked = write.name in _TOLERATE_OVERLAP
            return
        samples: list[Any] = [] if is_unary else [value.sample if value and usable else 1]
        try:
            with unobserved(), torch.no_grad():
                element = self.operand().sample
                if write.how == "assign":
                    element[...] = samples[0].reshape(()) if value and value.shape else samples[0]
                else:
                    if value and value.shape:
                        element = element.reshape(1)
                    call = getattr(
                        operator if write.how == "operator" else torch.Tensor, special_method(write)
                    )
                    call(element, *samples)
        except (RuntimeError, TypeError, OverflowError) as error:
            plan.refuse_operand(f"torch raises {first_line(error)}")
        assign = write.how == "assign"
        if value and shape is not None and not broadcasts(value.shape, shape, assign=assign):
            plan.refuse_operand(f"shape {value.shape} cannot be broadcast to {shape}")


def _overlap_in_part(a: Layout, b: Layout) -> bool:
    """torch looks only where both fill their address ranges."""
    first, second = a.footprint(), b.footprint()
    for each in (first, second):
        if not each.element_bytes or not each.element_bytes == each.nbytes == each.high - each.low:
            return False
    if (first.low, first.high) == (second.low, second.high):
        return a.strides != b.strides
    return first.low < second.high and second.low < first.high
