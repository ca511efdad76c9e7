"""Indexing as arithmetic on shapes and strides, so that no view has to be made."""

from __future__ import annotations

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
