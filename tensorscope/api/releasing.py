"""The verbs that run code or free memory."""

import gc
from collections.abc import Callable

from tensorscope.adapters.ipython.shell import default_namespace
from tensorscope.analysis.leaks import Trend
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.release import RELEASES, forecast_release
from tensorscope.api.tracking import track
from tensorscope.capture import process
from tensorscope.capture.heap import capture
from tensorscope.capture.release import release
from tensorscope.capture.scope import caller_scope
from tensorscope.errors import UsageError
from tensorscope.results.growth import Freed, Leaks

WARM_UP_RUNS = 2
MOST_REPEATS = 1000


def free(*kinds: str, dry_run: bool = False) -> Freed:
    """Let go of what the kernel holds on your behalf, then measure what that freed.

    The kinds are "out", "traceback", "figures", "cycle" and "all". Each ends with a collection.
    No variable is touched. Without a kind, this only predicts what each would free.
    """
    for kind in kinds:
        if type(kind) is not str or kind not in (*RELEASES, "all"):
            raise UsageError(f"Cannot free {kind!r}. The kinds are {', '.join(RELEASES)} and all.")
    chosen = [kind for kind in RELEASES if kind in kinds or "all" in kinds or not kinds]
    before = Ledger(capture(default_namespace()))
    freed, objects, each = forecast_release(before, chosen)
    if dry_run or not kinds:
        return Freed(freed, objects, 0, True, before.heap.notes, each)

    notes = release(chosen)
    returned = before.heap.process.resident_bytes - process.resident_bytes()
    after = Ledger(capture(default_namespace()))
    freed = max(before.total(before.buffers) - after.total(after.buffers), 0)
    return Freed(freed, objects, returned, False, (*notes, *after.heap.notes), each)


def leaks(function: Callable[[], object], *, repeat: int = 5) -> Leaks:
    """Find what a function leaves behind on every call.

    The function really runs: twice to warm up, then `repeat` times. A collection follows each.
    """
    if not callable(function):
        raise UsageError("leaks needs a function that takes no arguments.")
    check_repeat(repeat)
    namespace = caller_scope(None).namespace
    series = []
    with track():  # or a buffer that only native code keeps would go unseen
        for run in range(WARM_UP_RUNS + repeat):
            function()
            if run >= WARM_UP_RUNS - 1:
                gc.collect()
                series.append(Ledger(capture(namespace)))
    trend = Trend(series)
    findings = tuple(growth.finding for growth in trend.leaks())
    nbytes = sum(finding.nbytes for finding in findings)
    return Leaks(nbytes, findings, (*trend.notes(), *series[-1].heap.notes), repeat)


def check_repeat(repeat: int) -> None:
    if type(repeat) is not int or not 2 <= repeat <= MOST_REPEATS:
        raise UsageError(f"repeat must be a whole number from 2 to {MOST_REPEATS:,}.")
