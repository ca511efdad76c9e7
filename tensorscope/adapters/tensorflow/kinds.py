"""Describe tensors and variables."""

import math
from collections.abc import Sequence
from typing import Any

from tensorscope.adapters.base.stored import stored_attributes
from tensorscope.adapters.tensorflow import access
from tensorscope.model.graph import Kind, Role
from tensorscope.model.steps import SUBJECT

# `tf.identity` and `tf.constant` would share the buffer.
_COPY = f"__import__('tensorflow').raw_ops.DeepCopy(x={SUBJECT})"
_STRING_BYTES = 24  # without the text of one that is too long to lie within it


class Kinds:
    """Like tensors share one description."""

    def __init__(self) -> None:
        self._known: dict[object, Kind] = {}

    def of(self, tensor: Any) -> Kind:
        """The tensor must have its handle."""
        key = tensor._datatype_enum(), tensor._shape_tuple()
        kind = self._known.get(key)
        if kind is None:
            dtype, shape = access.dtype_numbered(key[0]), key[1]
            nbytes = max(bytes_of(dtype, shape), 1)
            kind = Kind("tf.Tensor", Role.ARRAY, _layout(dtype, shape), nbytes, copy=_COPY)
            self._known[key] = kind
        return kind

    def of_variable(self, variable: object, nbytes: int) -> Kind:
        is_trained = stored_attributes(variable).get("_trainable") is True
        dtype, shape = access.declared_dtype(variable), access.declared_shape(variable)
        key = id(dtype), shape, is_trained, nbytes
        if key not in self._known:
            role = Role.PARAMETER if is_trained else Role.ARRAY
            self._known[key] = Kind("tf.Variable", role, _layout(dtype, shape), nbytes)
        return self._known[key]


def bytes_of(dtype: Any, shape: Sequence[int | None] | None) -> int:
    """The least that such a tensor takes. An axis of unknown size may be empty."""
    if shape is None or dtype.name in ("resource", "variant"):
        return 0
    itemsize: int = _STRING_BYTES if dtype.name == "string" else dtype.size
    return math.prod(size or 0 for size in shape) * itemsize


def _layout(dtype: Any, shape: Sequence[int | None] | None) -> str:
    sizes = ["…"] if shape is None else ["?" if size is None else str(size) for size in shape]
    return f"{dtype.name}[{', '.join(sizes)}]"
