"""Which elements a tensor covers, and how it came to be a view."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from tensorscope.adapters.base.stored import getter
from tensorscope.adapters.base.strides import Layout

LEAF_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_ORIGINS = {
    "MULTI_OUTPUT_NODE": "is one of several views from one operation, such as chunk or unbind",
    "NO_GRAD_MODE": "is a view that was made under no_grad",
    "IN_CUSTOM_FUNCTION": "is a view that a custom Function returned",
    "INFERENCE_MODE": "is a view that was made in inference mode",
}


def field_of(tensor: Any, name: str) -> Any:
    return _getter(name)(tensor)


@functools.cache
def _getter(name: str) -> Callable[[Any], Any]:
    return getter(sys.modules["torch"]._C.TensorBase, name)


def layout_of(tensor: Any, storage_address: int) -> Layout:
    base = sys.modules["torch"]._C.TensorBase
    itemsize = base.element_size(tensor)
    strides = tuple(stride * itemsize for stride in base.stride(tensor))
    address = storage_address + base.storage_offset(tensor) * itemsize
    return Layout(address, tuple(base.size(tensor)), strides, itemsize)


def view_origin(tensor: Any) -> str | None:
    """Why autograd cannot rebuild this view's history after a write, if it cannot."""
    if field_of(tensor, "_base") is None:
        return None
    return _ORIGINS.get(sys.modules["torch"]._C._autograd._get_creation_meta(tensor).name)


def may_be_stale(view: Any, base: Any) -> bool:
    """After a write to its base, asking a view for is_leaf or grad_fn rebuilds that, or raises."""
    return bool(field_of(base, "requires_grad") and field_of(view, "_version"))
