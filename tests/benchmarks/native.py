"""What the books add to a snapshot, and what a deep scan costs. Each case has its own process."""

import ctypes
import gc
import subprocess
import sys
import time

import numpy as np
import pandas  # noqa: F401 - as in a real notebook
import torch  # noqa: F401

import tensorscope as ts
from tensorscope.adapters.base.boundary import Boundary
from tensorscope.capture import books, deep_scan


def seconds(function, repeat=5):
    """By the clock, since the scan runs in another process."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def tree_of(count):
    """A handle to a tree of blocks of 64 to 512 bytes, each with pointers to its four children."""
    malloc = ctypes.CDLL(None).calloc
    malloc.restype = ctypes.c_void_p
    blocks = np.fromiter((malloc(1, 64 << index % 4) for index in range(count)), np.uint64, count)
    for index in range(0, count - 4, 4):
        ctypes.memmove(int(blocks[index // 4]), blocks[index + 1 :].ctypes.data, 32)
    return ctypes.c_void_p(int(blocks[0]))


def measure(count):
    namespace = {"tree": tree_of(count), "data": np.ones(count * 12)}
    collection = seconds(gc.collect)
    plain = seconds(lambda: ts.snapshot(namespace, deep=False))
    reading = seconds(lambda: books.Reading(Boundary("")))

    scans, run = [], deep_scan._run

    def timed_run(copy):
        scans.append((seconds(lambda: run(copy), 1), *copy.totals))

    deep_scan._run = timed_run
    deep = seconds(lambda: ts.snapshot(namespace, deep=True), 3)
    snapshot = ts.snapshot(namespace)
    scan, blocks, _, _, tables = min(scans)
    print(
        f"{snapshot.resident_bytes / 1e9:.2f} GB, {blocks:,} blocks, "
        f"{snapshot.variables['tree'].native_bytes / 1e6:.0f} MB found: gc {collection:.2f} s, "
        f"snapshot {plain:.2f} s of which the books {reading / plain:.1%}, "
        f"scan {scan:.2f} s ({scan / collection:.1f}× gc), with its snapshot {deep:.2f} s, "
        f"tables {tables / snapshot.resident_bytes:.1%} of resident memory"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(int(sys.argv[1]))
    else:
        for count in (300_000, 3_000_000):
            subprocess.run([sys.executable, __file__, str(count)], check=True)
