"""Stands in for the system's out-of-memory killer, for one process that a test has started."""

import threading
from contextlib import contextmanager, suppress

import psutil


def peak_of(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


@contextmanager
def killed_above(pid, limit):
    process, done = psutil.Process(pid), threading.Event()

    def watch():
        with suppress(psutil.NoSuchProcess):
            while not done.wait(0.002):
                if process.memory_info().rss > limit:
                    process.kill()

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
