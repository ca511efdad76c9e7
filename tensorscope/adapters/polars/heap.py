"""Polars. Its memory belongs to Rust, and is a lower bound wherever its storage is not found.

Most exports rechunk the user's object or fill in constant columns. A series' Arrow stream does
neither.
"""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from tensorscope._native.heap.arrow import stream_spans
from tensorscope._native.writes.footprint import Footprint
from tensorscope.adapters.base.heap import HIDES_ITS_SOURCE, Describer, HeapAdapter, Reader
from tensorscope.adapters.base.stored import stored_attributes
from tensorscope.adapters.base.strides import describe_layout
from tensorscope.adapters.polars.storage import (
    CONVERTED,
    Storage,
    columns_of,
    require_readable,
    storages_of,
)
from tensorscope.model.graph import HIDDEN, VIEW, Kind, Role
from tensorscope.model.steps import SUBJECT

_VARIABLE_WIDTH = re.compile(r"str|binary|list|array|cat|enum", re.IGNORECASE)
# Before Polars 2, a NumPy array lies behind an Arrow struct and a storage of its own.
_OWNER_WIDTHS = (4, 12, 3, 3)
_STORAGE = Kind("Polars buffer", Role.STORAGE)
_COPY = f"{SUBJECT}[list(range(len({SUBJECT})))]"


class PolarsAdapter(HeapAdapter):
    def readers(self) -> Mapping[type, Reader]:
        self._views: list[tuple[int, Footprint]] = []
        self._storages: dict[int, int] = {}  # by the address of Rust's struct
        self._frame = sys.modules[self.library.module].PyDataFrame
        series = sys.modules["polars.series.series"].PySeries
        self._has_lazy_frames = False
        return {
            self._frame: self._read_frame,
            series: self._read_series,
            sys.modules["polars"].LazyFrame: self._read_lazy_frame,
        }

    def _read_lazy_frame(self, node: int, frame: object) -> None:
        self._has_lazy_frames = True

    def finish(self) -> None:
        if self._has_lazy_frames and self._storages:
            self.scene.remark(f"A Polars LazyFrame {HIDES_ITS_SOURCE}")

    def views(self, device: str, low: int, high: int) -> Iterable[tuple[int, Footprint]]:
        return self._views if device == "cpu" else ()

    def describers(self) -> Mapping[type, Describer]:
        polars = sys.modules["polars"]
        return {
            polars.DataFrame: lambda frame: self._describe(frame, "DataFrame", "_df"),
            polars.Series: lambda series: self._describe(series, "Series", "_s"),
        }

    def _read_frame(self, node: int, frame: Any) -> None:
        require_readable(self.scene.mappings)
        heap, columns = self.scene.heap, list(columns_of(frame))
        # A string's estimate leaves out its view, so a slice of strings is never called wasteful.
        is_fixed = not any(_VARIABLE_WIDTH.search(column.dtype) for column in columns)
        nbytes = max(sum(column.nbytes for column in columns), 1) if is_fixed else 0
        heap.describe(node, Kind("Polars data", Role.ARRAY, nbytes=nbytes), True)
        unlocated = 0
        for column in columns:
            if column.is_constant or CONVERTED.search(column.dtype):
                unlocated += column.nbytes
            else:
                self._read_buffers(node, column.frame.get_columns()[0])
        heap.own(node, heap.origin("cpu", "polars", False), 0, unlocated)

    def _read_series(self, node: int, series: Any) -> None:
        require_readable(self.scene.mappings)
        self._read_frame(node, self._frame([series]))

    def _read_buffers(self, node: int, series: Any) -> None:
        scene, spans = self.scene, stream_spans(series.__arrow_c_stream__())
        storages = storages_of(series, {address for address, _, _ in spans}, scene.memory)
        for address, size, skipped in spans:
            self._views.append((node, Footprint(address + skipped, (), (), size - skipped)))
            storage = storages.get(address)
            if storage is None or storage.nbytes < size:
                scene.claim(node, "cpu", address, size, "polars", exact=False)
                continue
            if storage.struct not in self._storages:
                self._add_storage(storage, address)
            scene.heap.link(node, self._storages[storage.struct], "", HIDDEN | VIEW)

    def _add_storage(self, storage: Storage, address: int) -> None:
        scene, exact = self.scene, storage.is_rusts
        node = self._storages[storage.struct] = scene.heap.virtual(_STORAGE)
        owner = (
            None
            if exact
            else scene.find_owner(storage.struct, "cpu", address, "polars", _OWNER_WIDTHS)
        )
        scene.claim(node, "cpu", address, storage.nbytes, "polars", exact=exact, owner=owner)

    def _describe(self, table: object, name: str, field: str) -> Kind:
        require_readable(self.scene.mappings)
        inner = stored_attributes(table)[field]
        shape = inner.shape() if name == "DataFrame" else [inner.len()]
        return Kind(name, Role.TABLE, describe_layout(f"Polars {name}", shape), copy=_COPY)
