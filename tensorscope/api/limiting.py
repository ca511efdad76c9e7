"""The verbs that stop before the system kills the process, and that say why afterwards."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from tensorscope.adapters.ipython.shell import default_namespace
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.stops import describe_fixes, describe_growth, describe_stop
from tensorscope.capture import gauges, process, records
from tensorscope.capture.fuse import FUSE, Arming, Stop
from tensorscope.capture.heap import capture_part
from tensorscope.capture.tracking import DEFAULT_MIN_BYTES, Recording
from tensorscope.capture.tracking.cell_hooks import CellHooks
from tensorscope.capture.tracking.own_record import RECORD
from tensorscope.capture.watchers import watchers
from tensorscope.errors import Error
from tensorscope.model.sizes import parse_size
from tensorscope.results.limit import Armed, Last, last_of


def limit(size: int | float | str | None = None) -> AbstractContextManager[Armed]:
    """Raise a MemoryError inside a `with` block, shortly before the system would kill the process.

        with ts.limit("8GB"):
            train()

    `size` is a limit on the process and its children. The system's own limits count too, and
    without a size they are the only ones. The block also keeps a record, for `last`.
    """
    nbytes = checked_size(size)
    return watchers.Uninterrupted(_limited(nbytes, sys._getframe(1).f_code.co_filename))


def last() -> Last:
    """What the newest process that died while it was recorded was doing."""
    return last_of(records.newest_of_the_dead())


def checked_size(size: object) -> int | None:
    nbytes = None if size is None else parse_size(size)
    FUSE.check(nbytes)
    return nbytes


@contextmanager
def _limited(size: int | None, file: str) -> Iterator[Armed]:
    armed = ArmedFuse(size, file=file)
    try:
        yield armed.state()
    finally:
        armed.disarm()


class ArmedFuse:
    """Armed until `disarm()`. With a shell, growth counts from the start of each cell."""

    def __init__(
        self, size: int | None, *, file: str | None = None, shell: Any = None, in_cell: bool = False
    ) -> None:
        thread = threading.main_thread() if shell else threading.current_thread()
        self._arming = Arming(size, self._explain, thread.ident or 0, file)
        self._shell, self._hooks = shell, None
        self._mark_start()
        FUSE.arm(self._arming)
        self._recording = Recording(DEFAULT_MIN_BYTES, keeps_record=True)
        if shell:
            self._hooks = CellHooks(shell, self._recording, in_cell=in_cell)
            shell.events.register("pre_run_cell", self._before_cell)
            shell.events.register("post_run_cell", self._after_cell)

    def disarm(self) -> None:
        FUSE.disarm(self._arming)
        if self._hooks:
            self._hooks.remove()
            self._shell.events.unregister("pre_run_cell", self._before_cell)
            self._shell.events.unregister("post_run_cell", self._after_cell)
        self._recording.stop()

    def state(self) -> Armed:
        nearest = gauges.nearest_limit()
        return Armed(nearest.nbytes, (*FUSE.notes(), *RECORD.notes()), nearest)

    def _mark_start(self) -> None:
        self._start = gauges.used_bytes(), process.resident_bytes()

    def _before_cell(self, info: object) -> None:
        self._mark_start()
        FUSE.begin_cell()

    def _after_cell(self, result: object) -> None:
        FUSE.end_cell()

    def _explain(self, stop: Stop) -> str:
        lines = [describe_stop(stop.site, stop.limit, stop.refused_bytes)]
        with suppress(Error, MemoryError):  # the stop itself matters more than its advice
            grown = gauges.used_bytes() - self._start[0]
            in_children = grown - (process.resident_bytes() - self._start[1])
            lines += describe_growth(grown, in_children, self._recording.largest_line())
            lines += describe_fixes(Ledger(capture_part(default_namespace())))
        return "\n".join(lines)
