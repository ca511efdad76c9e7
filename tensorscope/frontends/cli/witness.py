"""A second process that outlives a script, to say where that was if it is killed.

The script keeps the command's own process, so its signals and exit status are as under `python`.
"""

import faulthandler
import os
import signal
import sys
import time
from contextlib import suppress

import psutil

from tensorscope.capture import records
from tensorscope.render.document import printable
from tensorscope.results.limit import last_of

if sys.platform != "win32":
    import fcntl

_HIGH_DESCRIPTOR = 900


def start_witness() -> None:
    if sys.platform != "linux":
        return
    pid, started = os.getpid(), time.time()
    reader, writer = os.pipe()
    with suppress(OSError):  # a script can run without one
        # It is a grandchild, or the script might wait for it among its own children.
        if middle := os.fork():
            os.waitpid(middle, 0)
        else:
            try:
                os.close(writer)
                if not os.fork():
                    _wait_and_report(reader, pid, started)
            finally:
                os._exit(0)
    os.close(reader)
    writer = _moved_high(writer)
    # Any text in the pipe tells the witness which signal it was. The signal then does as before.
    faulthandler.register(signal.SIGTERM, writer, all_threads=False, chain=True)
    unclosed = [writer]
    os.register_at_fork(after_in_child=lambda: _leave_to_parent(unclosed))


def _moved_high(descriptor: int) -> int:
    """A script that closes every descriptor gets the low numbers again for its own files."""
    try:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
    except OSError:
        return descriptor
    os.close(descriptor)
    return moved


def _leave_to_parent(unclosed: list[int]) -> None:
    if unclosed:
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            faulthandler.unregister(signal.SIGTERM)
        os.close(unclosed.pop())


def _wait_and_report(reader: int, pid: int, started: float) -> None:
    os.setsid()  # what is sent to the script's group is not for this process
    with open(reader, "rb") as pipe:
        was_terminated = bool(pipe.read())
    with suppress(psutil.Error):
        if psutil.Process(pid).memory_info().rss:  # it has only closed the pipe, or called exec
            return
    if record := records.record_of(pid, started):  # after a clean exit there is none
        report = str(last_of(record, "was terminated (SIGTERM)" if was_terminated else ""))
        lines = map(printable, f"tensorscope: {report}".splitlines())
        print("", *lines, sep="\n", file=sys.stderr, flush=True)
