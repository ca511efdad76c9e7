"""This process's record, which is kept for as long as any run wants it."""

import atexit
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tensorscope.adapters.ipython.cells import TIMED_FILES, cell_numbers, running_cell
from tensorscope.adapters.ipython.shell import active_shell
from tensorscope.capture import gauges, records
from tensorscope.capture.watchers import watchers


class OwnRecord:
    """Where there can be no record, nothing here raises."""

    def __init__(self) -> None:
        self._users: set[object] = set()
        self._scribe: watchers.Scribe | None = None
        self._file: tuple[int, Path] | None = None
        self._failure = ""
        self._has_started = False

    def keep(self, user: object, library_markers: Iterable[str]) -> None:
        if watchers is None:
            return
        gauges.publish()
        self._users.add(user)
        if self._scribe:
            return
        try:
            self._start(library_markers)
        except (OSError, RuntimeError) as error:
            self._close()
            self._failure = getattr(error, "strerror", None) or str(error)

    def drop(self, user: object) -> None:
        self._users.discard(user)
        if not self._users:
            self._close()

    def notes(self) -> tuple[str, ...]:
        error = scribe.errno if (scribe := self._scribe) else 0
        if reason := os.strerror(error) if error else self._failure:
            return (
                f"no record is kept in case the process is killed ({reason}): "
                f"set TENSORSCOPE_RECORDS to another folder than {records.folder()}",
            )
        return ()

    def begin_cell(self, number: int, cell_id: str) -> None:
        if self._scribe:
            self._scribe.follow(number, cell_id)

    def end_cell(self) -> None:
        if self._scribe:
            self._scribe.rest()

    def name_file(self, file: str, cell: int, lines_above: int | None = 0) -> None:
        if self._scribe:
            above = -1 if lines_above is None else lines_above
            self._scribe.name_file(file, cell, above, file in TIMED_FILES)

    def _start(self, library_markers: Iterable[str]) -> None:
        if not self._has_started:
            self._has_started = True
            atexit.register(self._close)
            os.register_at_fork(after_in_child=self._leave_to_parent)
            records.prune()
        descriptor, path = self._file = records.create()
        self._scribe, self._failure = watchers.Scribe(descriptor, library_markers), ""
        self._file = descriptor, records.publish(path)
        if shell := active_shell():
            for file, cell in list(cell_numbers(shell).items()):
                self.name_file(file, cell)
        self.begin_cell(running_cell() or 0, "")

    def _close(self) -> None:
        if self._scribe:
            self._scribe.close()
        if self._file:
            with suppress(OSError):
                self._file[1].unlink()
        self._let_go()

    def _leave_to_parent(self) -> None:
        self._users.clear()
        self._let_go()

    def _let_go(self) -> None:
        if self._file:
            with suppress(OSError):
                os.close(self._file[0])
        self._scribe, self._file, self._failure = None, None, ""


RECORD = OwnRecord()
