"""The verbs that run code or free memory."""

import gc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tensorscope.adapters.base.boundary import Boundary
from tensorscope.adapters.ipython.shell import default_namespace
from tensorscope.analysis.leaks import Trend
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.native import is_free_memory_in_doubt
from tensorscope.analysis.release import RELEASES, Release, collects, forecast_release
from tensorscope.analysis.unseen_growth import UnseenGrowth
from tensorscope.api.tracking import track
from tensorscope.capture import process
from tensorscope.capture.gains import gain_over
from tensorscope.capture.heap import capture, capture_what_fits
from tensorscope.capture.release import release
from tensorscope.capture.scope import caller_scope
from tensorscope.errors import UsageError
from tensorscope.model.books import Gain
from tensorscope.results.growth import Freed, Leaks

WARM_UP_RUNS = 2
MOST_REPEATS = 1000
_SMALLEST_LEAK = 64  # less is a scalar for each run, which any loop that logs its loss keeps


def free(*kinds: str, dry_run: bool = False) -> Freed:
    """Let go of what the kernel holds on your behalf, then measure what that freed.

    The kinds are "out", "traceback", "figures", "cycle", "cache" and "all". Each but "cache" ends
    with a collection, and all ask the allocators to give back what is free. No variable is touched.
    Without a kind, this only predicts what each would free.
    """
    for kind in kinds:
        if type(kind) is not str or kind not in (*RELEASES, "all"):
            raise UsageError(f"Cannot free {kind!r}. The kinds are {', '.join(RELEASES)} and all.")
    chosen = [kind for kind in RELEASES if kind in kinds or "all" in kinds or not kinds]
    if not (dry_run or collects(chosen)):
        resident, notes = process.resident_bytes(), release(chosen, collects=False)
        returned = resident - process.resident_bytes()
        return Freed(0, 0, returned, False, notes, (Release("cache", returned, ""),))
    is_forecast = dry_run and "cache" in kinds
    if dry_run or not kinds:
        heap = capture_what_fits(default_namespace(), is_forecast and is_free_memory_in_doubt)
        freed, objects, cached, each = forecast_release(Ledger(heap), chosen)
        return Freed(freed, objects, cached, True, heap.notes, each)
    return _free_and_measure(chosen)


def _free_and_measure(kinds: list[str]) -> Freed:
    """Where there is no room to measure, it frees all the same."""
    resident, held, objects = process.resident_bytes(), None, 0
    each = tuple(Release(kind, 0, RELEASES[kind]) for kind in kinds)
    with suppress(MemoryError):
        before = Ledger(capture(default_namespace()))
        _, objects, _, each = forecast_release(before, kinds)
        held = before.total(before.buffers)
    notes = release(kinds)
    returned = resident - process.resident_bytes()
    if held is not None:
        with suppress(MemoryError):
            after = Ledger(capture(default_namespace()))
            freed = max(held - after.total(after.buffers), 0)
            return Freed(freed, objects, returned, False, (*notes, *after.heap.notes), each)
    return Freed(0, 0, returned, False, notes, each, _is_measured=False)


def leaks(function: Callable[[], object], *, repeat: int = 5) -> Leaks:
    """Find what a function leaves behind on every call.

    The function really runs: twice to warm up, then `repeat` times. A collection follows each.
    """
    if not callable(function):
        raise UsageError("leaks needs a function that takes no arguments.")
    check_repeat(repeat)
    namespace = caller_scope(None).namespace
    boundary = Boundary("{title} did not say what its allocator keeps ({error}).")
    gains: list[Gain] = []
    with track():  # or a buffer that only native code keeps would go unseen
        for _ in range(WARM_UP_RUNS):
            function()
        gc.collect()
        series = [Ledger(capture(namespace))]
        for runs_left in reversed(range(repeat)):
            gains.append(gain_over(function, boundary))
            # One pair of deep scans is enough to name a holder, and most code needs none.
            series.append(Ledger(capture(namespace, series[-1].heap.is_deep)))
            if runs_left == 1 and UnseenGrowth(series, gains).bytes_per_run:
                series[-1] = Ledger(capture(namespace, deep=True))
    trend, unseen = Trend(series), UnseenGrowth(series, gains)
    found = [growth.finding for growth in trend.leaks() if growth.finding.nbytes >= _SMALLEST_LEAK]
    found = sorted([*found, *unseen.findings()], key=lambda finding: -finding.nbytes)
    found[:1] = [replace(each, message=each.message + unseen.advice) for each in found[:1]]
    notes = (*trend.notes(), *boundary.notes, *series[-1].heap.notes)
    return Leaks(sum(each.nbytes for each in found), tuple(found), notes, repeat, unseen.doubt())


def check_repeat(repeat: int) -> None:
    if type(repeat) is not int or not 2 <= repeat <= MOST_REPEATS:
        raise UsageError(f"repeat must be a whole number from 2 to {MOST_REPEATS:,}.")
