"""The verbs that fetch snapshots from elsewhere: a file, a process, or the workers of Dask."""

import math
import os
from typing import Any

from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope.adapters import dask
from tensorscope.adapters.ipython.shell import default_namespace
from tensorscope.analysis.dask.causes import WorkerSummary
from tensorscope.analysis.dask.summary import summarise_worker
from tensorscope.analysis.native import is_scan_due
from tensorscope.api.looking import VERBS
from tensorscope.capture.attaching.exchange import fetch_snapshot
from tensorscope.capture.dask import capture_worker
from tensorscope.capture.heap import capture_what_fits
from tensorscope.errors import UsageError
from tensorscope.model import archive
from tensorscope.model.archive import encoding
from tensorscope.results.snapshot import Snapshot
from tensorscope.results.workers import Workers

DEFAULT_TIMEOUT = 30


def load(path: str | os.PathLike[str]) -> Snapshot:
    """Read a file that `Snapshot.save` wrote. This runs no code from it, and imports nothing."""
    with CollectorPause():
        return Snapshot(archive.load(path), VERBS)


def attach(pid: int, *, timeout: float = DEFAULT_TIMEOUT) -> Snapshot:
    """Take a snapshot of another running Python process of this user, which then goes on.

    It must have tensorscope installed, but need not have imported it. Before Python 3.14 this
    needs gdb. Its variables are those of its main script, or of its IPython shell.
    """
    if isinstance(pid, bool) or not isinstance(pid, int) or not 0 < pid < 2**31:
        raise UsageError("pid must be a process's number.")
    _check_timeout(timeout)
    content = _answer_attach() if pid == os.getpid() else fetch_snapshot(pid, timeout)
    with CollectorPause():
        return Snapshot(archive.from_bytes(content, f"The snapshot of process {pid}"))


def _answer_attach() -> bytes:
    """Runs in the target. Other versions call it too, so it keeps its name."""
    with CollectorPause():
        return archive.to_bytes(capture_what_fits(default_namespace(), is_scan_due))


def snapshot_workers(client: Any, *, timeout: float = DEFAULT_TIMEOUT) -> Workers:
    """Snapshot every worker of a `distributed.Client`, and explain its unmanaged memory.

    The result maps each worker's address to its Snapshot. A worker that dies, lacks tensorscope or
    takes longer than `timeout` seconds becomes a note.
    """
    _check_timeout(timeout)
    replies, failures = dask.run_on_workers(client, _answer, timeout)
    summaries, files = {}, {}
    for address, reply in replies.items():
        try:
            summaries[address] = encoding.decode(WorkerSummary, reply["summary"])
            files[address] = reply["file"]
        except (ValueError, KeyError, TypeError):
            failures[address] = "has a version of tensorscope whose answer cannot be read"
    return Workers(summaries, files, failures)


def _answer(worker: Any) -> dict[str, Any]:
    """Runs on a worker. Clients of other versions call it too, so it keeps its name."""
    with CollectorPause():
        heap, stored = capture_worker(worker)
        summary = summarise_worker(heap, stored)
        return {"summary": encoding.encode(summary), "file": archive.to_bytes(heap)}


def _check_timeout(timeout: float) -> None:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float):
        raise UsageError("timeout must be a number of seconds.")
    if not 0 < timeout < math.inf:
        raise UsageError("timeout must be a positive, finite number of seconds.")
