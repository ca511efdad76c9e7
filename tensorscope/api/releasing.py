"""The verbs that run code or free memory."""

from __future__ import annotations

import gc
from collections.abc import Callable

from tensorscope.adapters.ipython.shell import default_namespace
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.release import predict
from tensorscope.analysis.trails import Trails
from tensorscope.api.tracking import track
from tensorscope.capture import process
from tensorscope.capture.heap import capture
from tensorscope.capture.release import RELEASES, release
from tensorscope.capture.scope import caller_scope
from tensorscope.errors import UsageError
from tensorscope.results.growth import Freed, Leaks, leaks_in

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
    each = tuple((kind, sum(predict(before, [kind])), RELEASES[kind].cost) for kind in chosen)
    if dry_run or not kinds:
        return Freed(*predict(before, {*chosen, "cycle"}), 0, True, before.heap.notes, each)

    notes = release(chosen)
    resident = process.resident_bytes()
    after = Ledger(capture(default_namespace()))
    return Freed(
        freed_bytes=max(before.total(before.buffers) - after.total(after.buffers), 0),
        object_bytes=predict(before, {*chosen, "cycle"})[1],
        returned_bytes=before.heap.process.resident_bytes - resident,
        dry_run=False,
        notes=(*notes, *after.heap.notes),
        _kinds=each,
    )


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
                series.append(Trails(Ledger(capture(namespace))))
    return leaks_in(series, series[-1].ledger.heap.notes)


def check_repeat(repeat: int) -> None:
    if type(repeat) is not int or not 2 <= repeat <= MOST_REPEATS:
        raise UsageError(f"repeat must be a whole number from 2 to {MOST_REPEATS:,}.")
