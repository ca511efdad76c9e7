"""Do the views' work between cells, on the main thread, in a tenth of the time at most."""

import time
from collections.abc import Callable
from typing import Any

from tensorscope.adapters.ipython.shell import active_shell

_REST_PER_SECOND_OF_WORK = 9

Job = Callable[[], None]


class Pacer:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._waiting: dict[Job, None] = {}
        self._rested_at = 0.0
        self._is_scheduled = False

    def soon(self, job: Job) -> None:
        """For what the user asked for, which does not wait. It still earns the kernel a rest."""
        if loop := _main_loop():
            # A comm's handler may be on a subshell's thread, beside a running cell.
            loop.add_callback(self._work, job)
        else:
            self._work(job)

    def when_rested(self, job: Job) -> None:
        """For what follows each cell. A job that is already waiting runs only once."""
        self._waiting[job] = None
        if not self._is_scheduled:
            self._is_scheduled = True
            if loop := _main_loop():
                loop.add_callback(self._take_turn)
            else:
                self._take_turn()

    def cancel(self, job: Job) -> None:
        self._waiting.pop(job, None)

    def _take_turn(self) -> None:
        loop, rest = _main_loop(), self._rested_at - self._clock()
        if loop and rest > 0:
            loop.call_later(rest, self._take_turn)
            return
        # Without a kernel there is no timer, so what must wait does so until the next cell.
        self._is_scheduled = False
        for job in list(self._waiting) if rest <= 0 else ():
            self.cancel(job)
            self._work(job)

    def _work(self, job: Job) -> None:
        start = self._clock()
        try:
            job()
        finally:
            end = self._clock()
            owed = max(self._rested_at - start, 0) + (end - start) * _REST_PER_SECOND_OF_WORK
            self._rested_at = end + owed


def _main_loop() -> Any:
    return getattr(getattr(active_shell(), "kernel", None), "io_loop", None)


PACER = Pacer()
