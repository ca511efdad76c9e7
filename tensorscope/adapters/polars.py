"""Polars. Its memory belongs to Rust, which tells where a column lies but not how much it pins.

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
from tensorscope.adapters.protocol import Adapter, Reader
from tensorscope.model.graph import Kind, Role

# Exporting these converts them.
_CONVERTED = re.compile(r"\b(cat|enum|object|ext)", re.IGNORECASE)


class PolarsAdapter(Adapter):
    library = "Polars"
    module = "polars.dataframe.frame"

    def readers(self) -> Mapping[type, Reader]:
        self._views: list[tuple[int, Footprint]] = []
        self._frame = sys.modules[self.module].PyDataFrame
        series = sys.modules["polars.series.series"].PySeries
        return {self._frame: self._read_frame, series: self._read_series}

    def views(self, device: str, low: int, high: int) -> Iterable[tuple[int, Footprint]]:
        return self._views if device == "cpu" else ()

    def _read_frame(self, node: int, frame: Any) -> None:
        height, width = frame.shape()
        detail = f"Polars DataFrame[{height}, {width}]"
        self.scene.heap.describe(node, Kind("DataFrame", Role.TABLE, detail), True)
        self._read_columns(node, frame)

    def _read_series(self, node: int, series: Any) -> None:
        detail = f"Polars Series[{series.len()}]"
        self.scene.heap.describe(node, Kind("Series", Role.TABLE, detail), True)
        self._read_columns(node, self._frame([series]))

    def _read_columns(self, node: int, frame: Any) -> None:
        unlocated = 0
        for name, dtype in zip(frame.columns(), frame.dtype_strings(), strict=True):
            column = frame.select([name])
            nbytes = column.estimated_size()
            # Less than a bit for each row is a constant, which get_columns() would fill in.
            if nbytes * 8 < column.height() or _CONVERTED.search(dtype):
                unlocated += nbytes
                continue
            for address, size, skipped in stream_spans(
                column.get_columns()[0].__arrow_c_stream__()
            ):
                self.scene.claim(node, "cpu", address, size, "polars", exact=False)
                self._views.append((node, Footprint(address + skipped, (), (), size - skipped)))
        self.scene.heap.own(node, self.scene.heap.origin("cpu", "polars", False), 0, unlocated)
