"""The process's one fuse, which stays armed for as long as anyone wants it."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import takewhile
from traceback import walk_stack
from typing import Any

from tensorscope.adapters.base.allocator import Frame
from tensorscope.adapters.base.library import Library
from tensorscope.capture import gauges
from tensorscope.capture.hooking import Hooking, insert
from tensorscope.capture.roots import OWN_FOLDER
from tensorscope.capture.tracking import TRACKER
from tensorscope.capture.tracking.sites import library_markers
from tensorscope.capture.watchers import watchers
from tensorscope.errors import UnsupportedError, UsageError
from tensorscope.model.findings import Site
from tensorscope.model.limits import HUB, Limit
from tensorscope.model.units import format_bytes

# Of sys.monitoring: not set aside for a kind of tool, and the last that a capture would take.
_TOOL = 3


@dataclass(frozen=True, slots=True)
class Stop:
    site: Site
    limit: Limit
    refused_bytes: int  # 0 if the code was interrupted


@dataclass(frozen=True, slots=True, eq=False)
class Arming:
    size: int | None  # a limit beside the system's
    explain: Callable[[Stop], str]
    thread: int
    file: str | None = None  # whose code may be stopped, even if it is a library's


class Fuse:
    def __init__(self) -> None:
        self._armings: list[Arming] = []
        self._undo = ExitStack()
        self._wake_signal = 0
        self._has_started = False
        wording = "a large allocation of {name} cannot be refused: {reason} ({title})"
        self._hooking = Hooking(
            watchers.HOOKS if watchers else (), self._hook, wording, TRACKER.lock
        )

    def notes(self) -> tuple[str, ...]:
        return tuple(self._hooking.boundary.notes)

    def check(self, size: int | None) -> None:
        if watchers is None:
            raise UnsupportedError("A limit needs Linux.")
        if size is not None and size <= (used := gauges.used_bytes()):
            raise UsageError(
                f"{format_bytes(size)} is less than the {format_bytes(used)} in use already."
            )
        if (nearest := gauges.nearest_limit()).source == HUB and not nearest.room_bytes:
            raise UsageError(f"More than {nearest} (MEM_LIMIT) is in use already.")

    def arm(self, arming: Arming) -> None:
        with TRACKER.lock:
            try:
                if not self._armings:
                    self._install()
                self._armings.append(arming)
                self._update()
            except RuntimeError as error:
                self.disarm(arming)
                raise UnsupportedError(f"No thread could be started ({error}).") from None

    def disarm(self, arming: Arming) -> None:
        with TRACKER.lock:
            self._armings = [each for each in self._armings if each is not arming]
            self._update()

    def excuse_growth(self) -> None:
        """No code is stopped for what has been added so far."""
        if self._armings:
            watchers.excuse_growth()

    def begin_cell(self) -> None:
        gauges.publish()
        self.excuse_growth()
        watchers.set_idle(False)

    def end_cell(self) -> None:
        watchers.set_idle(len(self._armings) == 1)

    def _update(self) -> None:
        gauges.chosen_sizes[:] = [each.size for each in self._armings if each.size is not None]
        gauges.publish()
        if not self._armings:
            watchers.disarm()
            self._undo.close()
            return
        watchers.set_idle(False)
        watchers.arm(
            self._explain,
            libraries=library_markers(),
            own_folder=OWN_FOLDER,
            files=[each.file for each in self._armings if each.file],
            threads=[each.thread for each in reversed(self._armings)],
            main_thread=threading.main_thread().ident or 0,
            wake_signal=self._wake_signal,
        )

    def _install(self) -> None:
        if not self._has_started:
            self._has_started = True
            atexit.register(self._disarm_all)  # or its thread might wait for the GIL for ever
            os.register_at_fork(after_in_child=self._disarm_all)
        self._undo.callback(self._hooking.forget)
        self._undo.callback(self._hooking.stop)
        self._hooking.start()
        self._take_signal()
        monitoring: Any = getattr(sys, "monitoring", None)
        if monitoring and monitoring.get_tool(_TOOL) is None:
            monitoring.use_tool_id(_TOOL, "tensorscope's fuse")
            self._undo.callback(monitoring.free_tool_id, _TOOL)
            self._undo.callback(monitoring.set_events, _TOOL, 0)
            monitoring.register_callback(_TOOL, monitoring.events.RAISE, watchers.on_raise)
            monitoring.set_events(_TOOL, monitoring.events.RAISE)

    def _take_signal(self) -> None:
        """The handler stays for good, since a signal that came after it would end the process."""
        number = signal.SIGRTMAX - 3
        if signal.getsignal(number) == signal.SIG_DFL:
            with suppress(ValueError):  # only the main thread may
                signal.signal(number, _wake)
        self._wake_signal = number if signal.getsignal(number) is _wake else 0

    def _hook(self, library: Library) -> None:
        insert(library.allocator.slots(), watchers.HOOKS[library.package], self._undo)

    def _disarm_all(self) -> None:
        for arming in self._armings:
            self.disarm(arming)

    def _explain(
        self, error: BaseException, file: str, line: int, limit: tuple[str, int, int], refused: int
    ) -> MemoryError | None:
        is_torchs = type(error) is RuntimeError and str(watchers.IMPOSSIBLE_SIZE) in str(error)
        if not (self._armings and (is_torchs or isinstance(error, MemoryError))):
            return None
        # The native side passes over the body of a `%%time` cell, as over any generated code.
        stack = [
            Frame(each.f_code.co_filename, number, "")
            for each, number in walk_stack(sys._getframe(1))
        ]
        with TRACKER.lock:
            inner = takewhile(lambda frame: frame.file != file, stack)
            bodies = [frame for frame in inner if TRACKER.sites.is_body(frame.file)]
            site = TRACKER.sites.site_of_stack([*bodies, Frame(file, line, "")])
        explained = MemoryError(self._armings[-1].explain(Stop(site, Limit(*limit), refused)))
        explained.__context__ = error.__context__
        if (frames := error.__traceback__) and frames.tb_frame.f_code is not _wake.__code__:
            explained.__traceback__ = frames
        self.excuse_growth()
        return explained


def _wake(number: int, frame: object) -> None:
    """Running any Python code is enough to raise the stop, and so to end a wait."""


FUSE = Fuse()
