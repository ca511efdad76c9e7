"""What allocation tracking and the fuse cost, beside tracemalloc and memray.

    python tests/benchmarks/tracking.py                  # ratios of CPU time
    python tests/benchmarks/tracking.py --instructions   # ratios of instructions; needs valgrind

Each ratio is the median over pairs of runs, one with the tool and one without, in alternating
order. The column "off" pairs no tool with no tool, and so shows the noise.
"""

import argparse
import contextlib
import gc
import importlib.util
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from training import mlp_step

import tensorscope as ts
from tensorscope.capture.tracking import DEFAULT_MIN_BYTES, TRACKER, Recording


def numpy_add(nbytes):
    x = np.ones(nbytes // 8)
    return lambda: x + x


def deep_in_a_library(nbytes, depth=30):
    """The tracker must pass every library frame to reach the user's."""
    source = "def call(x, n): return call(x, n - 1) if n else [x + x for _ in range(30)][0]"
    library = {}
    exec(compile(source, str(Path(np.__file__).with_name("deep.py")), "exec"), library)
    x = np.ones(nbytes // 8)
    return lambda: library["call"](x, depth)


def pure_python():
    return lambda: {str(i): [i] for i in range(20)}


def torch_add():
    import torch

    torch.set_num_threads(1)
    x = torch.ones(16)
    return lambda: x + x


# name: (what makes one step, steps in a run)
WORKLOADS = {
    "NumPy x + x, 128 B": (lambda: numpy_add(128), 10_000),
    "NumPy x + x, 8 KiB": (lambda: numpy_add(8192), 5_000),
    "NumPy x + x, 128 KiB": (lambda: numpy_add(131_072), 1_000),
    "NumPy 8 KiB, 30 frames deep": (lambda: deep_in_a_library(8192), 200),
    "pure Python": (pure_python, 2_000),
}
if importlib.util.find_spec("torch"):
    WORKLOADS["torch x + x, 16 elements"] = (torch_add, 4_000)
    WORKLOADS["MLP training step"] = (mlp_step, 10)


@contextlib.contextmanager
def with_tracemalloc():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


@contextlib.contextmanager
def with_memray():
    import memray

    with tempfile.TemporaryDirectory() as folder, memray.Tracker(Path(folder, "capture.bin")):
        yield


@contextlib.contextmanager
def with_tracking(min_bytes):
    """As under `%track`, which keeps a cell's figures as well as the run's."""
    recording = Recording(min_bytes, native=True)
    recording.begin_cell(1)
    try:
        yield
    finally:
        recording.stop()
        TRACKER.release()


OURS = {
    "off": contextlib.nullcontext,
    "default": lambda: with_tracking(DEFAULT_MIN_BYTES),
    "everything": lambda: with_tracking(0),
    "fuse": ts.limit,
}
PEERS = {"tracemalloc": with_tracemalloc}
if importlib.util.find_spec("memray"):
    PEERS["memray"] = with_memray


def repeat(step, count):
    for _ in range(count):
        step()


def cpu_time(tool, step, count):
    with tool():
        repeat(step, count // 10)
        start = time.process_time()
        repeat(step, count)
        return time.process_time() - start


def paired_ratio(tool, step, count, pairs):
    ratios = []
    for pair in range(pairs):
        order = [("with", tool), ("without", contextlib.nullcontext)][:: 1 if pair % 2 else -1]
        times = {name: cpu_time(context, step, count) for name, context in order}
        ratios.append(times["with"] / times["without"])
    return statistics.median(ratios)


def print_row(name, cells):
    print(f"{name:30}" + "".join(f"{cell:>13}" for cell in cells), flush=True)


def compare_times(pairs):
    print_row("CPU time", [*OURS, *PEERS])
    for name, (make_step, count) in WORKLOADS.items():
        step = make_step()
        repeat(step, count)
        ratios = [paired_ratio(tool, step, count, pairs) for tool in OURS.values()]
        ratios += [paired_ratio(tool, step, count, 7) for tool in PEERS.values()]
        print_row(name, [f"{ratio:.2f}×" for ratio in ratios])


def time_cells(pairs):
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    from tensorscope.frontends.ipython.tracking import load

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    load(shell)
    shell.run_cell("import numpy as np")

    def cell_time(state):
        with contextlib.redirect_stdout(None):
            shell.run_line_magic("track", state)
        start = time.process_time()
        for _ in range(20):
            shell.run_cell("x = np.empty(100_000)", store_history=True)
        return (time.process_time() - start) / 20

    for state in ("off", "on"):
        extra = statistics.median(cell_time(state) - cell_time("off") for _ in range(pairs))
        print(f"added to a cell by %track {state}: {extra * 1e3:.3f} ms")


def time_idle():
    for name, tool in OURS.items():
        with tool():
            start = time.process_time()
            time.sleep(5)
            print(f"{name}, asleep: {(time.process_time() - start) / 5:.1%} of a core")


def run_marked():
    """Runs under callgrind, which writes out its count whenever `getppid` is called."""
    steps = [(make_step(), count // 5) for make_step, count in WORKLOADS.values()]
    for step, count in steps:
        repeat(step, 20)  # until the interpreter has specialised the code
        for tool in (contextlib.nullcontext, *OURS.values()):
            with tool():
                repeat(step, 2)
                os.getppid()
                repeat(step, count)
                os.getppid()


def compare_instructions():
    with tempfile.TemporaryDirectory() as folder:
        options = ["-q", "--tool=callgrind", "--dump-before=getppid"]
        options.append(f"--callgrind-out-file={folder}/part")
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        command = ["valgrind", *options, sys.executable, __file__, "--marked"]
        subprocess.run(command, check=True, env=environment)
        parts = sorted(Path(folder).glob("part.*"), key=lambda part: int(part.suffix[1:]))
        counts = [int(re.search(r"^totals: (\d+)", part.read_text(), re.M)[1]) for part in parts]
    measured = iter(counts[-2 * len(WORKLOADS) * (1 + len(OURS)) :][1::2])
    print_row("instructions", OURS)
    for name in WORKLOADS:
        baseline = next(measured)
        print_row(name, [f"{next(measured) / baseline:.3f}×" for _ in OURS])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, default=101)
    parser.add_argument("--instructions", action="store_true")
    parser.add_argument("--marked", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    gc.disable()  # A collection would land on one side of a pair.
    if options.marked:
        run_marked()
    elif options.instructions:
        compare_instructions()
    else:
        compare_times(options.pairs)
        time_idle()
        time_cells(options.pairs // 4)


if __name__ == "__main__":
    main()
