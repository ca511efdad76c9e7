"""Blocks that a library records by itself: JAX's, and torch's on CUDA."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

from tensorscope.adapters.allocators import RECORDED
from tensorscope.adapters.base.allocator import Record
from tensorscope.capture.tracking.hooks import failure
from tensorscope.capture.tracking.sites import SiteBook
from tensorscope.model.events import TrackedBlock


class RecordedBlocks:
    """Gives each block a site and a serial number when it is first read, and keeps them."""

    def __init__(self, sites: SiteBook) -> None:
        self.failures: list[str] = []
        self._sites = sites
        self._known: dict[Hashable, TrackedBlock] = {}
        self._serials = itertools.count(-1, -1)  # the recorder counts upwards

    def read(self, min_bytes: int | None) -> list[TrackedBlock]:
        """The known blocks that are still alive, and new ones unless `min_bytes` is None."""
        sizes = [block.nbytes for block in self._known.values()]
        if min_bytes is not None:
            sizes.append(min_bytes)
        if not sizes:
            return []

        alive: dict[Hashable, TrackedBlock] = {}
        self.failures = []
        for allocator in RECORDED:
            try:
                for record in allocator.records(min(sizes)):
                    key = record.device, record.address, record.nbytes, record.identity
                    if key in self._known:
                        alive[key] = self._known[key]
                    elif min_bytes is not None and record.nbytes >= min_bytes:
                        alive[key] = self._describe(record, allocator.LIBRARY)
            except Exception as error:
                self.failures.append(failure(f"some {allocator.LIBRARY}", error, allocator.LIBRARY))
        self._known = alive
        return list(alive.values())

    def forget(self) -> None:
        self._known, self.failures = {}, []

    def _describe(self, record: Record, library: str) -> TrackedBlock:
        site = self._sites.site_of_stack(record.read_stack())
        return TrackedBlock(
            next(self._serials), record.device, record.address, record.nbytes, library, site
        )
