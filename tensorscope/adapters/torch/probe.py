"""Measure one of torch's structs on samples, once for the life of the process."""

import _thread
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tensorscope._native.heap.memory import Memory

_T = TypeVar("_T")
_SAMPLES = 3


class Probe(Generic[_T]):
    """A failure is remembered as None."""

    def __init__(self, measure: Callable[[Any, Memory], _T]) -> None:
        self._measure = measure
        self._results: list[_T | None] = []

    def __call__(self) -> _T | None:
        # A new thread has none of the user's modes, hooks, profilers or autograd sequence numbers.
        if not self._results:
            done = _thread.allocate_lock()
            done.acquire()
            _thread.start_new_thread(self._run, (done,))
            done.acquire()
        return self._results[0]

    def _run(self, done: _thread.LockType) -> None:
        try:
            # A stale pointer in a sample's padding can offer a false route, but not every time.
            votes = Counter(self._attempt() for _ in range(_SAMPLES))
            ((offsets, count),) = votes.most_common(1)
            self._results.append(offsets if count > _SAMPLES // 2 else None)
        finally:
            done.release()

    def _attempt(self) -> _T | None:
        try:
            return self._measure(sys.modules["torch"], Memory())
        except Exception:
            return None
