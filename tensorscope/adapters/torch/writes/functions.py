"""torch's functions, modes and containers."""

import ctypes
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Any

from tensorscope._native.heap.memory import Memory
from tensorscope.adapters.base.pointers import WORD, reader_of
from tensorscope.adapters.base.stored import base_classes, is_instance, stored_attributes
from tensorscope.adapters.base.versions import title_of
from tensorscope.adapters.base.writes import Copy, Exclusive, Moorings, Target, WriteRules
from tensorscope.adapters.torch.access import owner_counts, unobserved
from tensorscope.adapters.torch.structs import (
    is_plain_allocation,
    storage_offsets,
    version_counter,
    version_offset,
    version_word,
)
from tensorscope.adapters.torch.views import field_of
from tensorscope.adapters.torch.writes.collective import plan_call
from tensorscope.adapters.torch.writes.layers import children_of, items_of, layers_of
from tensorscope.adapters.torch.writes.target import target_for
from tensorscope.adapters.torch.writes.tensor import TensorFacts
from tensorscope.model.writes import Undecided

_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict")


def gradient_mode(function: Any) -> AbstractContextManager[object] | None:
    torch = sys.modules["torch"]
    modes = (torch.no_grad, torch.enable_grad, torch.inference_mode)
    return function() if any(function is mode for mode in modes) else None


def defines(function: Any) -> bool:
    return bool(_names_in(function, *_function_modules())) or _is_plain_layer(function)


def writes_first_argument(function: Any, keywords: dict[str, object]) -> bool:
    if is_instance(function, sys.modules["torch"].nn.Module):
        return stored_attributes(function).get("inplace") is True
    names = _names_in(function, *_function_modules())
    return bool(names) and (keywords.get("inplace") is True or names[0].endswith("_"))


def updates_state(function: Any, arguments: dict[str, object]) -> bool:
    torch = sys.modules["torch"]
    if is_instance(function, torch.nn.Module):
        return _overwrites_input(function) or any(map(_changes_itself, layers_of(function)))
    names = _names_in(function, *_function_modules())
    if not names:
        return False
    if "batch_norm" in names[0] or "instance_norm" in names[0]:
        if not _names_in(function, torch.nn.functional):
            return True  # its arguments have no names
        learns = arguments.get("training", arguments.get("use_input_stats", "instance" in names[0]))
        return bool(learns) and arguments.get("running_mean") is not None
    return names[0].startswith("embedding") and arguments.get("max_norm") is not None


def is_foreign(function: Any, target: Target) -> bool:
    return defines(function) and not isinstance(target, TensorFacts | Copy)


def _changes_itself(layer: object) -> bool:
    state = stored_attributes(layer)
    learns = state.get("training") is True and state.get("track_running_stats") is True
    return learns or state.get("max_norm") is not None


def _overwrites_input(layer: object) -> bool:
    """In a Sequential, the input may get as far as the first layer that has parameters."""
    if not is_instance(layer, sys.modules["torch"].nn.Sequential):
        return stored_attributes(layer).get("inplace") is True
    for child in children_of(layer):
        if _overwrites_input(child):
            return True
        if stored_attributes(child).get("_parameters"):
            break
    return False


def _function_modules() -> tuple[ModuleType, ...]:
    torch = sys.modules["torch"]
    return torch, torch.nn.init, torch.nn.functional, torch.linalg, torch.special, torch.fft


def _names_in(function: Any, *modules: ModuleType) -> list[str]:
    """Longest first, as torch.nn.init keeps old names without the underscore."""
    names = (name for module in modules for name, each in vars(module).items() if each is function)
    return sorted(names, key=len, reverse=True) if callable(function) else []


def _is_plain_layer(function: Any) -> bool:
    """One of torch's own layers that has no parameters, children or hooks, such as ReLU."""
    nn = sys.modules["torch"].nn
    if not is_instance(function, nn.Module) or not _names_in(type(function), nn):
        return False
    state = stored_attributes(function)
    tables = ("_parameters", "_modules", "_forward_hooks", "_forward_pre_hooks")
    return not any(state.get(name) for name in tables)


def exclusive(tensor: Any) -> Exclusive | None:
    with unobserved() as torch:
        if type(tensor) is not torch.Tensor or tensor.is_nested:
            return None
        if not torch._C._has_storage(tensor):
            return None
        if owner_counts(tensor) != {"tensor": 1, "storage": 1}:
            return None
        if tensor.requires_grad or tensor.is_inference() or not tensor.is_contiguous():
            return None
        if not is_plain_allocation(torch._C._storage_address(tensor)):
            return None
        return Exclusive(torch.Tensor, tensor.dtype, tuple(tensor.shape), tensor.nbytes)


def is_parameter(value: Any) -> bool:
    torch = sys.modules["torch"]
    is_tensor = is_instance(value, torch.Tensor)
    return is_instance(value, torch.nn.Parameter) or (
        is_tensor and field_of(value, "requires_grad")
    )


def moorings_of(tensor: Any) -> Moorings | None:
    if not is_instance(tensor, sys.modules["torch"].Tensor):
        return None
    offsets, memory = storage_offsets(), Memory()
    if offsets is None:
        raise Undecided(f"{title_of('torch')} hides its storages")
    with unobserved() as torch:
        alias = torch._C.TensorBase.detach(tensor)  # has the same storage and version counter
        storage = torch._C._storage_address(alias)
        counter = version_word() and version_offset() and version_counter(memory, alias._cdata)
    words = (reader_of(storage + word * WORD) for word in (offsets.data, offsets.nbytes))
    version = counter and counter + (version_offset() or 0) * WORD
    return Moorings(
        alias,
        [partial(torch._C._storage_address, tensor), *words],
        reader_of(version, ctypes.c_uint32) if version else None,
    )


def members_of(value: Any, by_item: bool) -> Mapping[Any, object] | None:
    nn = sys.modules["torch"].nn
    if not is_instance(value, nn.Module):
        return None
    state = stored_attributes(value)
    members = {**state["_modules"], **state["_buffers"], **state["_parameters"]}
    if not by_item:
        return members
    owner = next((c for c in base_classes(type(value)) if "__getitem__" in vars(c)), None)
    if not any(owner is getattr(nn, name) for name in _CONTAINERS):
        return None
    items = list(state["_parameters" if owner is nn.ParameterList else "_modules"].values())
    return members | dict(enumerate(items * 2, -len(items)))


def is_setter(method: Any) -> bool:
    nn = sys.modules["torch"].nn
    setters = [vars(getattr(nn, name))["__setitem__"] for name in _CONTAINERS]
    return any(method is each for each in (nn.Module.__setattr__, nn.RNNBase.__setattr__, *setters))


def ones_like(sample: Any) -> Any:
    return sample.new_ones(sample.shape) if type(sample) is sys.modules["torch"].Tensor else None


RULES = WriteRules(
    target_for,
    is_mutator=lambda name, owner: name.endswith("_") and not name.endswith("__"),
    defines=defines,
    writes_first_argument=writes_first_argument,
    updates_state=updates_state,
    is_foreign=is_foreign,
    plan_call=plan_call,
    items_of=items_of,
    is_parameter=is_parameter,
    gradient_mode=gradient_mode,
    members_of=members_of,
    is_setter=is_setter,
    moorings_of=moorings_of,
    unobserved=unobserved,
    ones_like=ones_like,
    exclusive=exclusive,
)
