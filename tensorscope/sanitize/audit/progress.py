"""One line that says how far a long audit has got, and then goes away."""

import sys
import time

from tensorscope.adapters.ipython.shell import active_shell

_SECONDS_BETWEEN = 0.5


class Progress:
    def __init__(self, function: str) -> None:
        self.done = 0
        self.total: int | None = None
        self._function = function
        self._start = self._shown_at = time.monotonic()
        self._width = 0
        self._is_wanted = active_shell() is not None or bool(sys.stdout and sys.stdout.isatty())

    def show(self) -> None:
        now = time.monotonic()
        if self._is_wanted and now - self._shown_at >= _SECONDS_BETWEEN:
            self._shown_at = now
            stage = "as it is" if self.total is None else f"fault {self.done:,} of {self.total:,}"
            self._write(f"Auditing {self._function}: {stage}, {now - self._start:.0f} s")

    def clear(self) -> None:
        if self._width:
            self._write("")
            print(end="\r", flush=True)

    def _write(self, line: str) -> None:
        print(f"\r{line:<{self._width}}", end="", flush=True)
        self._width = max(self._width, len(line))
