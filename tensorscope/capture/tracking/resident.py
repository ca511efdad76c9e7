"""The change and the peak of resident memory, whoever allocates."""

import sys
from contextlib import suppress
from typing import NamedTuple

from tensorscope.capture import process

if sys.platform == "linux":
    import resource

try:
    from tensorscope._native.linux.sampler import Sampler
except ImportError:
    Sampler = None  # type: ignore[assignment, misc]


class Stretch(NamedTuple):
    start: int
    end: int
    peak: int


class ResidentWatch:
    """Without a sampler, a peak is seen only at the ends of a stretch."""

    def __init__(self) -> None:
        self._sampler = None
        with suppress(RuntimeError):  # no thread can be started
            self._sampler = Sampler() if Sampler is not None else None
        self.restart(paused=False)

    def restart(self, *, paused: bool) -> None:
        self._start, self._record = self._now(), _record_bytes()
        if self._sampler:
            self._sampler.restart(paused=paused)

    def read(self) -> Stretch:
        """Since the last restart. A new record is exact, however briefly it stood."""
        end, record = self._now(), _record_bytes()
        sampled = self._sampler.peak() if self._sampler else 0
        peak = max(self._start, end, sampled, record if record > self._record else 0)
        return Stretch(self._start, end, peak)

    def _now(self) -> int:
        return self._sampler.now() if self._sampler else process.resident_bytes()


def _record_bytes() -> int:
    if sys.platform == "linux":
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 0
