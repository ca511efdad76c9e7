"""Blocks that a library records by itself: JAX's, and torch's on CUDA."""

import itertools
from collections.abc import Hashable

from tensorscope.adapters.base.allocator import Record
from tensorscope.adapters.base.boundary import Boundary
from tensorscope.adapters.registry import loaded_libraries
from tensorscope.capture.tracking.sites import SiteBook
from tensorscope.model.events import TrackedBlock


class RecordedBlocks:
    """Gives each block a site and a serial number when it is first read, and keeps them."""

    def __init__(self, sites: SiteBook) -> None:
        self.boundary = Boundary("some {name} buffers are not tracked: {reason} ({title})")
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
        self.boundary.clear()
        for library in loaded_libraries():
            with self.boundary.around(library):
                for record in library.allocator.records(min(sizes)):
                    key = record.device, record.address, record.nbytes, record.identity
                    if key in self._known:
                        alive[key] = self._known[key]
                    elif min_bytes is not None and record.nbytes >= min_bytes:
                        alive[key] = self._describe(record, library.package)
        self._known = alive
        return list(alive.values())

    def forget(self) -> None:
        self._known = {}
        self.boundary.clear()

    def _describe(self, record: Record, library: str) -> TrackedBlock:
        site = self._sites.site_of_stack(record.read_stack())
        return TrackedBlock(
            next(self._serials), record.device, record.address, record.nbytes, library, site
        )
