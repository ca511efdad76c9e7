"""The layouts that the common view methods give, where arithmetic alone shows them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from tensorscope.adapters.layout import Layout
from tensorscope.model.writes import Undecided


def is_contiguous(layout: Layout) -> bool:
    dense = _dense_strides(layout.shape, layout.itemsize)
    axes = zip(layout.shape, layout.strides, dense, strict=True)
    return all(size == 1 or stride == expected for size, stride, expected in axes)


def _dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def reshaped(layout: Layout, arguments: tuple[Any, ...]) -> Layout:
    """Raises LookupError unless the array is contiguous, so that the result is surely a view."""
    is_packed = len(arguments) == 1 and type(arguments[0]) in (tuple, list)
    sizes, count = tuple(arguments[0]) if is_packed else arguments, math.prod(layout.shape)
    is_plain = all(type(size) is int and (size > 0 or size == -1) for size in sizes)
    if not (sizes and is_plain and count and is_contiguous(layout)):
        raise LookupError(arguments)
    shape = tuple(count // abs(math.prod(sizes)) if size == -1 else size for size in sizes)
    if sizes.count(-1) > 1 or math.prod(shape) != count:
        raise Undecided(f"{count:,} elements cannot take the shape {sizes}", "forbidden")
    return replace(layout, shape=shape, strides=_dense_strides(shape, layout.itemsize))


def swapped(layout: Layout, axes: tuple[Any, ...]) -> Layout:
    """Raises LookupError unless these are two of its axes."""
    if len(axes) != 2 or not all(type(axis) is int for axis in axes):
        raise LookupError(axes)
    first, second = axes
    shape, strides = list(layout.shape), list(layout.strides)
    for each in (shape, strides):
        each[first], each[second] = each[second], each[first]
    return replace(layout, shape=tuple(shape), strides=tuple(strides))
