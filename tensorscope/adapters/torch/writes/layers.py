"""What a model has in it, and what torch's own layers save for backward()."""

import sys
from collections.abc import Iterator
from typing import Any

from tensorscope.adapters.base.stored import (
    class_attribute,
    is_instance,
    stored_attributes,
    type_name,
)
from tensorscope.adapters.base.strides import is_contiguous
from tensorscope.adapters.base.writes import Call
from tensorscope.adapters.torch.views import field_of
from tensorscope.adapters.torch.writes.tensor import TensorFacts, names

_SAVE_INPUT = names(
    "Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d LayerNorm GroupNorm "
    "BatchNorm1d BatchNorm2d BatchNorm3d GELU SiLU Mish ELU LeakyReLU Softplus Hardtanh ReLU6 "
    "Hardswish MaxPool2d AvgPool2d"
)
_SAVE_NO_INPUT = names("ReLU Tanh Sigmoid Softmax LogSoftmax")
_MAY_PASS_ON = names("Identity Dropout")
_UNDERSTOOD = _SAVE_INPUT | _SAVE_NO_INPUT | _MAY_PASS_ON | {"Linear", "Sequential"}
_HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TABLES = {"parameters": "_parameters", "buffers": "_buffers"}


def is_layer(value: object) -> bool:
    return is_instance(value, sys.modules["torch"].nn.Module)


def children_of(layer: object) -> list[object]:
    children = stored_attributes(layer).get("_modules", {}).values()
    return [each for each in children if each is not None]


def named_layers(root: object) -> Iterator[tuple[str, object]]:
    """Each once, in torch's order, with the prefix of its members' names."""
    seen, pending = set(), [("", root)]
    while pending:
        prefix, layer = pending.pop()
        if layer is not None and id(layer) not in seen:
            seen.add(id(layer))
            yield prefix, layer
            children = stored_attributes(layer).get("_modules", {}).items()
            pending += reversed([(f"{prefix}{name}.", child) for name, child in children])


def layers_of(root: object) -> list[object]:
    return [layer for _, layer in named_layers(root)]


def named_members(root: object, table: str) -> list[tuple[str, Any]]:
    found: dict[int, tuple[str, Any]] = {}
    for prefix, layer in named_layers(root):
        for name, tensor in stored_attributes(layer).get(table, {}).items():
            if tensor is not None:
                found.setdefault(id(tensor), (prefix + name, tensor))
    return list(found.values())


def inherits(value: object, base: type, *methods: str) -> bool:
    own = stored_attributes(value)
    return all(
        name not in own and class_attribute(type(value), name) is class_attribute(base, name)
        for name in methods
    )


def items_of(call: Call) -> list[Any] | None:
    layer, kind = call.owner, call.name.removeprefix("named_")
    if not is_layer(layer) or call.arguments or call.keywords:
        return None
    if kind not in ("parameters", "buffers", "modules", "children"):
        return None
    module = sys.modules["torch"].nn.Module
    if not inherits(layer, module, call.name, f"named_{kind}", "named_modules", "_named_members"):
        return None
    if kind in _TABLES:
        pairs = named_members(layer, _TABLES[kind])
    elif kind == "modules":
        pairs = [(prefix[:-1], each) for prefix, each in named_layers(layer)]
    else:
        children = stored_attributes(layer)["_modules"].items()
        pairs = [(name, each) for name, each in children if each is not None]
    return [value for _, value in pairs] if kind == call.name else pairs


def is_understood(layer: object) -> bool:
    """Whether all that a call runs is the code of some of torch's simple layers."""
    nn = sys.modules["torch"].nn
    if not is_layer(layer):
        return False
    has_global_hooks = any(vars(nn.modules.module).get(f"_global{each}") for each in _HOOK_TABLES)
    return not has_global_hooks and all(
        (name := type_name(type(each))) in _UNDERSTOOD
        and type(each) is getattr(nn, name)
        and not any(map(stored_attributes(each).get, (*_HOOK_TABLES, "forward", "inplace")))
        for each in layers_of(layer)
    )


def learns(layer: object) -> bool:
    return any(field_of(each, "requires_grad") for _, each in named_members(layer, "_parameters"))


def saves_input(layer: object, tensor: TensorFacts) -> bool | None:
    """None where only running would show."""
    if not is_understood(layer):
        return None
    first = next((each for each in layers_of(layer) if not _passes_on(each)), None)
    name, state = type_name(type(first)), stored_attributes(first)
    if name in _SAVE_NO_INPUT or name == "Dropout":
        return False
    if first is None or sys.modules["torch"]._C._is_any_autocast_enabled():
        return None  # whatever comes next has the input itself, or the layer may have a cast of it
    if not (tensor.requires_grad or learns(first)):
        return False
    if name == "Linear" and not field_of(state["_parameters"]["weight"], "requires_grad"):
        return False
    # The others may be given a padded or contiguous copy.
    is_plain = is_contiguous(tensor.layout) and state.get("padding_mode", "zeros") == "zeros"
    return True if is_plain and state.get("padding") != "same" else None


def _passes_on(layer: object) -> bool:
    name, state = type_name(type(layer)), stored_attributes(layer)
    drops = state.get("training") and state.get("p")
    return name in ("Sequential", "Identity") or (name == "Dropout" and not drops)
