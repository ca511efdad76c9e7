"""The primitives' cost, as ratios of CPU time to their plain equivalents, with history off.

Run it as `python tests/benchmarks/primitives.py`. It exits with 1 if a ratio misses its target.
"""

import importlib
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from pathlib import Path

import numpy as np

from tensorscope import Buffer, Tensor, buffer_totals

ROUNDS = 21

PAIRS = '''
from tensorscope.tensor cimport RefCounted, decref, incref

cdef extern from * nogil:
    """
    static long long bare_count = 1;
    #ifdef _MSC_VER
    #define bare_add(amount) _InterlockedExchangeAdd64(&bare_count, amount)
    #else
    #define bare_add(amount) __atomic_fetch_add(&bare_count, amount, __ATOMIC_ACQ_REL)
    #endif
    """
    long long bare_add(int amount)

def counted(RefCounted target, long pairs):
    with nogil:
        for _ in range(pairs):
            incref(target)
            decref(target)

def bare(long pairs):
    with nogil:
        for _ in range(pairs):
            bare_add(1)
            if bare_add(-1) == 1:
                break
'''


def compile_pairs(folder):
    Path(folder, "pairs.pyx").write_text(PAIRS)
    build = "import setuptools, Cython.Build.Cythonize as tool; tool.main(['-i', 'pairs.pyx'])"
    command = [sys.executable, "-c", build]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    sys.path.insert(0, folder)
    return importlib.import_module("pairs")


def donated_chain(tensor):
    tensor = tensor.donate() + 1
    tensor = tensor.donate() * 2
    tensor = tensor.donate() - 1
    tensor = tensor.donate() / 3
    return np.sqrt(tensor.donate())


def chain_with_out(array):
    np.add(array, 1, out=array)
    np.multiply(array, 2, out=array)
    np.subtract(array, 1, out=array)
    np.divide(array, 3, out=array)
    return np.sqrt(array, out=array)


def compare(name, ours, theirs, *, target, calls, scope, operations_per_call=1):
    """Prints the median ratio of interleaved rounds, and returns whether it meets the target."""
    timers = [timeit.Timer(code, timer=time.process_time, globals=scope) for code in (ours, theirs)]
    rounds = [[timer.timeit(calls) for timer in timers] for _ in range(ROUNDS)]
    ratio = statistics.median(mine / plain for mine, plain in rounds)
    mine, plain = np.median(rounds, axis=0) * 1e9 / (calls * operations_per_call)
    print(f"{name:24}{mine:14,.1f} ns{plain:14,.1f} ns{ratio:8.2f}×   at most {target}×")
    return ratio <= target


def allocations_of_chain(tensors):
    before = buffer_totals().allocations
    tracemalloc.start()
    tensors.append(donated_chain(tensors.pop()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return buffer_totals().allocations - before, peak


def main(folder):
    scope = globals() | {
        "pairs": compile_pairs(folder),
        "buffer": Buffer(8),
        "memory": bytearray(4096),
        "tensor": Tensor.zeros(1024, "float32"),
        "array": np.zeros(1024, np.float32),
        "large_tensors": [Tensor.zeros(16_000_000, "float32")],
        "large_array": np.zeros(16_000_000, np.float32),
    }
    print(f"{'':24}{'ours':>17}{'plain':>17}")
    met = [
        compare(
            "incref and decref",
            "pairs.counted(buffer, 2_000_000)",
            "pairs.bare(2_000_000)",
            target=1.5,
            calls=1,
            scope=scope,
            operations_per_call=2_000_000,
        ),
        *(
            compare(name, ours, theirs, target=2, calls=50_000, scope=scope)
            for name, ours, theirs in [
                ("wrap a bytearray", "Tensor.wrap(memory)", "np.frombuffer(memory, np.uint8)"),
                ("wrap an array", "Tensor.wrap(array)", "np.frombuffer(array, np.float32)"),
                ("slice", "tensor[10:500]", "array[10:500]"),
            ]
        ),
        compare(
            "five steps on 64 MB",
            "large_tensors.append(donated_chain(large_tensors.pop()))",
            "chain_with_out(large_array)",
            target=1.1,
            calls=1,
            scope=scope,
        ),
    ]
    buffers, peak = allocations_of_chain(scope["large_tensors"])
    print(f"The chain allocated {buffers} buffers. Python's and NumPy's peak was {peak:,} bytes.")
    return 0 if all(met) and buffers == 0 else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        sys.exit(main(scratch))
