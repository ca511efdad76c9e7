"""The one tracker of the process, which every run shares."""

from __future__ import annotations

import atexit
from typing import TYPE_CHECKING, NamedTuple

from tensorscope._native.heap import standstill
from tensorscope._native.track import recorder
from tensorscope.capture.tracking.hooks import PACKAGES, CudaHistory, Hooks
from tensorscope.capture.tracking.imports import ImportWatcher, is_being_imported
from tensorscope.capture.tracking.recorded_blocks import RecordedBlocks
from tensorscope.capture.tracking.sites import SiteBook
from tensorscope.model.events import TrackedBlock

if TYPE_CHECKING:
    from tensorscope._native.track.recorder import RawBlock


class _Request(NamedTuple):
    min_bytes: int
    cuda: bool


class Tracker:
    """Allocations are recorded while any run is open.

    After the last run, the hooks stay until its buffers are gone, recording only their frees.
    That keeps their sites for a later snapshot without mistaking a reused address for them.
    """

    def __init__(self) -> None:
        self.lock = standstill.LOCK
        self.sites = SiteBook()
        self._runs: dict[recorder.Account, _Request] = {}
        self._hooks = Hooks()
        self._cuda = CudaHistory()
        self._recorded = RecordedBlocks(self.sites)
        self._watcher = ImportWatcher(PACKAGES, self._on_import)
        self._has_started = False

    def threshold(self) -> int | None:
        """The size of the smallest buffers that are being recorded, or None if tracking is off."""
        with self.lock:
            return min((request.min_bytes for request in self._runs.values()), default=None)

    def notes(self) -> tuple[str, ...]:
        """What tracking cannot see, one line each."""
        with self.lock:
            notes = [*self._hooks.notes(), *self._cuda.notes(), *self._recorded.failures]
            if not self.sites.reads_frames:
                notes.append("lines are not tracked: reinstall tensorscope for this Python")
            return (*notes, self.sites.failure) if self.sites.failure else tuple(notes)

    def live_blocks(self) -> list[TrackedBlock]:
        """Every tracked block that is alive, one for each address."""
        with self.lock:
            recorded = self.read_records()
            hooked = [self.describe(raw) for raw in recorder.live_blocks()]
            self._tidy()
        if not recorded:
            return hooked
        # JAX may borrow NumPy's memory or share its own. The oldest entry has the true site.
        blocks = (*sorted(recorded), *hooked)
        return list({(block.device, block.address): block for block in blocks}.values())

    def read_records(self) -> list[TrackedBlock]:
        with self.lock:
            return self._recorded.read(self.threshold())

    def describe(self, raw: RawBlock) -> TrackedBlock:
        serial, address, nbytes, library, site = raw
        return TrackedBlock(serial, "cpu", address, nbytes, library, self.sites[site])

    def open(self, min_bytes: int, *, cuda: bool, max_events: int) -> recorder.Account:
        with self.lock:
            try:
                self._prepare_once()
                self.sites.configure()
                self._watcher.install()
                ready = [package for package in PACKAGES if not is_being_imported(package)]
                self._hooks.install(ready)
                if cuda:
                    self._cuda.install(ready)
                account = recorder.Account(min_bytes, max_events=max_events, timeline=True)
                self._runs[account] = _Request(min_bytes, cuda)
                return account
            finally:
                self._tidy()

    def close(self, account: recorder.Account) -> None:
        with self.lock:
            try:
                self.read_records()
            finally:
                account.close()
                self._runs.pop(account, None)
                self._tidy()

    def release(self) -> None:
        """Unless a run is open, forget the blocks that outlived theirs and remove every hook."""
        with self.lock:
            if not self._runs:
                recorder.forget_blocks()
                self._recorded.forget()
                self._tidy()

    def _tidy(self) -> None:
        self.sites.sweep()
        if not self._wants_cuda():
            self._cuda.remove()
        if not self._runs:
            self._watcher.remove()
            if not recorder.count_blocks():
                self._hooks.remove()

    def _wants_cuda(self) -> bool:
        return any(request.cuda for request in self._runs.values())

    def _on_import(self, package: str) -> None:
        with self.lock:
            if self._runs:
                self._hooks.install([package])
            if self._wants_cuda():
                self._cuda.install([package])

    def _prepare_once(self) -> None:
        if self._has_started:
            return
        self._has_started = True
        atexit.register(self._shut_down)

    def _shut_down(self) -> None:
        """Python is about to free daemon threads' frames, while they may still be allocating."""
        with self.lock:
            for account in self._runs:
                account.close()
            self._runs.clear()
            self.release()


TRACKER = Tracker()
