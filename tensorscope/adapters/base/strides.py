"""Indexing as arithmetic on shapes and strides, so that no view has to be made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tensorscope._native.writes.footprint import Footprint
from tensorscope.model.writes import NO_INDEX, Undecided

MOST_LISTED = 256


@dataclass(frozen=True, slots=True)
class Layout:
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    itemsize: int

    def footprint(self) -> Footprint:
        return Footprint(self.address, self.shape, self.strides, self.itemsize)

    def transposed(self) -> Layout:
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def view(self, index: object) -> Layout | None:
        """None unless the index is basic, which is when indexing gives a view."""
        if index is NO_INDEX:
            return self
        parts = index if type(index) is tuple else (index,)
        if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            return None
        address, axis = self.address, 0
        axes: list[tuple[int, int]] = []
        for part in self._expanded(parts):
            if part is None:
                axes.append((1, 0))
                continue
            size, stride = self.shape[axis], self.strides[axis]
            try:
                chosen = range(size)[part]
            except IndexError:
                text = f"index {part} is out of bounds for axis {axis}, which has size {size}"
                raise Undecided(text, "forbidden") from None
            except (TypeError, ValueError) as error:
                raise Undecided(str(error), "forbidden") from None
            if isinstance(chosen, range):
                axes.append((len(chosen), stride * chosen.step if len(chosen) > 1 else stride))
                address += stride * chosen.start if chosen else 0
            else:
                address += stride * chosen
            axis += 1
        shape, strides = zip(*axes, strict=True) if axes else ((), ())
        return Layout(address, shape, strides, self.itemsize)

    def _expanded(self, parts: tuple[Any, ...]) -> tuple[Any, ...]:
        missing = len(self.shape) - sum(part is not None and part is not ... for part in parts)
        if missing < 0 or parts.count(...) > 1:
            raise Undecided(f"too many indexes for {len(self.shape)} dimensions", "forbidden")
        gap = parts.index(...) if ... in parts else len(parts)
        return (*parts[:gap], *[slice(None)] * missing, *parts[gap + 1 :])

    def pieces(self, index: object) -> list[Layout] | None:
        """The disjoint views that an index selects, or None if that depends on data."""
        view = self.view(index)
        if view is not None:
            return [view]
        parts = index if type(index) is tuple else (index,)
        lists = [position for position, part in enumerate(parts) if type(part) is list]
        if len(lists) != 1 or len(parts[lists[0]]) > MOST_LISTED:
            return None
        before, listed, after = parts[: lists[0]], parts[lists[0]], parts[lists[0] + 1 :]
        views = [
            self.view((*before, item, *after)) if type(item) is int else None for item in listed
        ]
        return None if None in views else [view for view in dict.fromkeys(views) if view]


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


def permuted(layout: Layout, arguments: tuple[Any, ...]) -> Layout:
    """Raises LookupError unless the arguments name each axis once."""
    is_packed = len(arguments) == 1 and type(arguments[0]) in (tuple, list)
    axes, count = tuple(arguments[0]) if is_packed else arguments, len(layout.shape)
    if not all(type(axis) is int and -count <= axis < count for axis in axes):
        raise LookupError(axes)
    if sorted(axis % count for axis in axes) != list(range(count)):
        raise LookupError(axes)
    return _with_axes(layout, axes)


def squeezed(layout: Layout) -> Layout:
    return _with_axes(layout, [axis for axis, size in enumerate(layout.shape) if size != 1])


def _with_axes(layout: Layout, axes: Sequence[int]) -> Layout:
    shape, strides = (tuple(each[axis] for axis in axes) for each in (layout.shape, layout.strides))
    return replace(layout, shape=shape, strides=strides)


def describe_layout(dtype: str, shape: Sequence[int]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"
