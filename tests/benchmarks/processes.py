"""What child processes add to a snapshot, and how long attaching pauses its target."""

import multiprocessing
import subprocess
import sys
import time

import torch  # noqa: F401 - as in a real notebook

import tensorscope as ts

TARGET = """
import select, sys, time, torch
print(flush=True)
pauses, before = [0], time.perf_counter()
while not select.select([sys.stdin], [], [], 0.001)[0]:
    pauses.append(-before + (before := time.perf_counter()))
import tensorscope
start = time.perf_counter(); tensorscope.snapshot()
print(f"longest pause {max(pauses):.2f} s, all {sum(each for each in pauses if each > 0.02):.2f} s,"
      f" one snapshot {time.perf_counter() - start:.2f} s")
"""


def snapshot_seconds(repeat):
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        str(ts.snapshot(deep=False))
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    alone = snapshot_seconds(7)
    with multiprocessing.get_context("fork").Pool(32):
        time.sleep(1)
        first, later = snapshot_seconds(1), snapshot_seconds(7)
    print(f"32 idle forks: {first / alone:.2f}× at first, then {later / alone:.2f}×")

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", TARGET], **pipes) as target:
        target.stdout.readline()
        ts.attach(target.pid)
        print(f"a first attach: {target.communicate('')[0]}", end="")
