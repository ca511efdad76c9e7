"""Polars. Its memory belongs to Rust, and is a lower bound wherever its storage is not found.

Most exports rechunk the user's object or fill in constant columns. A series' Arrow stream does
neither.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from tensorscope._native.heap.arrow import stream_spans
from tensorscope._native.writes.footprint import Footprint
from tensorscope.adapters.numpy import describe_layout
from tensorscope.adapters.polars_storage import Storage, storages_of
from tensorscope.adapters.protocol import Adapter, Describer, Reader
from tensorscope.adapters.stored import stored_attributes
from tensorscope.model.graph import HIDDEN, HIDES_ITS_SOURCE, SUBJECT, VIEW, Kind, Role

# Exporting these converts them.
_CONVERTED = re.compile(r"\b(cat|enum|object|ext)", re.IGNORECASE)
_VARIABLE_WIDTH = re.compile(r"str|binary|list|array|cat|enum", re.IGNORECASE)
_STORAGE = Kind("Polars buffer", Role.STORAGE)
_COPY = f"{SUBJECT}[list(range(len({SUBJECT})))]"


class PolarsAdapter(Adapter):
    library = "Polars"
    module = "polars.dataframe.frame"

    def readers(self) -> Mapping[type, Reader]:
        self._views: list[tuple[int, Footprint]] = []
        self._storages: dict[int, int] = {}  # by the address of Rust's struct
        self._frame = sys.modules[self.module].PyDataFrame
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
            self.scene.note(f"A Polars LazyFrame {HIDES_ITS_SOURCE}")

    def views(self, device: str, low: int, high: int) -> Iterable[tuple[int, Footprint]]:
        return self._views if device == "cpu" else ()

    def describers(self) -> Mapping[type, Describer]:
        polars = sys.modules["polars"]
        return {
            polars.DataFrame: lambda frame: _describe(frame, "DataFrame", "_df"),
            polars.Series: lambda series: _describe(series, "Series", "_s"),
        }

    def _read_frame(self, node: int, frame: Any) -> None:
        self._describe_inner(node, frame)
        self._read_columns(node, frame)

    def _read_series(self, node: int, series: Any) -> None:
        self._describe_inner(node, series)
        self._read_columns(node, self._frame([series]))

    def _describe_inner(self, node: int, inner: Any) -> None:
        self.scene.mappings.require_whole_files("Polars' data")
        # A string's estimate leaves out its view, so a slice of strings is never called wasteful.
        dtypes = inner.dtype_strings() if type(inner) is self._frame else [str(inner.dtype())]
        is_fixed = not any(_VARIABLE_WIDTH.search(dtype) for dtype in dtypes)
        nbytes = max(inner.estimated_size(), 1) if is_fixed else 0
        self.scene.heap.describe(node, Kind("Polars data", Role.ARRAY, nbytes=nbytes), True)

    def _read_columns(self, node: int, frame: Any) -> None:
        unlocated = 0
        for name, dtype in zip(frame.columns(), frame.dtype_strings(), strict=True):
            column = frame.select([name])
            nbytes = column.estimated_size()
            # Less than a bit for each row is a constant, which get_columns() would fill in.
            if nbytes * 8 < column.height() or _CONVERTED.search(dtype):
                unlocated += nbytes
                continue
            self._read_buffers(node, column.get_columns()[0])
        self.scene.heap.own(node, self.scene.heap.origin("cpu", "polars", False), 0, unlocated)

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
        owner = None if exact else scene.find_owner(storage.struct, "cpu", address, "polars")
        scene.claim(node, "cpu", address, storage.nbytes, "polars", exact=exact, owner=owner)


def _describe(table: object, name: str, field: str) -> Kind:
    inner = stored_attributes(table)[field]
    shape = inner.shape() if name == "DataFrame" else [inner.len()]
    return Kind(name, Role.TABLE, describe_layout(f"Polars {name}", shape), copy=_COPY)
