"""What guards and audits cost.

    python tests/benchmarks/sanitize.py

Each ratio is the median over pairs of runs, one with the tool and one without, in alternating
order. Times are CPU times, those of child processes included.
"""

import contextlib
import importlib.util
import os
import resource
import statistics
import time

import numpy as np
from training import mlp_step

from tensorscope import audit, guard
from tensorscope._native.linux.guard import watch
from tensorscope.capture.shared_objects import imports_of, is_interpreter

PAIRS = 15


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work, times=1, tool=contextlib.nullcontext):
    """Entering and leaving the tool is timed too."""
    start = cpu_seconds()
    with tool():
        for _ in range(times):
            work()
    return (cpu_seconds() - start) / times


def ratio(measure, baseline, pairs=PAIRS):
    measure(), baseline()
    ratios = []
    for pair in range(pairs):
        order = (measure, baseline) if pair % 2 else (baseline, measure)
        seconds = {each: each() for each in order}
        ratios.append(seconds[measure] / seconds[baseline])
    return statistics.median(ratios)


def slowdown(work, times, tool):
    return ratio(lambda: timed(work, times, tool), lambda: timed(work, times))


def timed_with_gil_check(work, times):
    """With these hooks alone, and without the time that it takes to put them in."""
    with contextlib.ExitStack() as undo:
        for symbol, slots in imports_of(watch.RELEASE_HOOKS).items():
            for slot in slots:
                if not is_interpreter(slot.library):
                    slot.insert(watch.RELEASE_HOOKS[symbol])
                    undo.callback(slot.remove, watch.RELEASE_HOOKS[symbol])
        return timed(work, times)


def bare_fork():
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)


def in_forks(function, *args):
    return ratio(lambda: timed(lambda: audit(function, args)), lambda: timed(bare_fork, 10), 7)


def show(name, figure):
    print(f"{name:<52}{figure}", flush=True)


def main():
    small, large, matrix = np.ones(16), np.ones(2**17), np.random.rand(200, 200)
    show("guard, x + x of 128 B", f"{slowdown(lambda: small + small, 20000, guard):.1f}×")
    show("guard, x + x of 1 MiB", f"{slowdown(lambda: large + large, 300, guard):.1f}×")
    show("guard, SVD of 200 × 200", f"{slowdown(lambda: np.linalg.svd(matrix), 10, guard):.2f}×")
    show("audit of np.add", f"{in_forks(np.add, small, small):.0f} forks")
    mapped = in_forks(np.apply_along_axis, lambda row: 0.0, 0, small)
    show("audit of np.apply_along_axis", f"{mapped:.0f} forks")
    if importlib.util.find_spec("torch"):
        step = mlp_step()
        show("guard, MLP step", f"{slowdown(step, 200, guard):.2f}×")
        checked = ratio(lambda: timed_with_gil_check(step, 30), lambda: timed(step, 30), 151)
        show("GIL check alone, MLP step", f"{checked:.2f}×")
        show("nothing, MLP step (the noise)", f"{slowdown(step, 200, contextlib.nullcontext):.2f}×")
        show("audit of np.add, with torch loaded", f"{in_forks(np.add, small, small):.0f} forks")
    show("entering and leaving a guard", f"{1000 * timed(lambda: timed(int, 1, guard), 20):.1f} ms")


if __name__ == "__main__":
    main()
