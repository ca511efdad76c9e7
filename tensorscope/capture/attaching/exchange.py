"""One request to another process, and its answer. Both are files in a folder of this user's."""

import os
import shutil
import tempfile
import time
from pathlib import Path

import psutil

from tensorscope.capture.attaching.injecting import inject
from tensorscope.errors import Error, UnsupportedError, UsageError

_POLL_SECONDS = 0.02
_ANSWERS = ("snapshot", "missing", "failure")

# This runs in the target, and must never raise.
_SCRIPT = """
def answer(folder):
    import os, shutil, threading
    def leave(name, content):
        with open(os.path.join(folder, "unfinished"), "wb") as file:
            file.write(content)
        os.replace(file.name, os.path.join(folder, name))
    def is_cancelled():
        return os.path.exists(os.path.join(folder, "cancelled"))
    try:
        if not is_cancelled():
            leave("started", b"")
            try:
                from tensorscope.api.remote import _answer_attach
            except ImportError as error:
                leave("missing", str(error).encode(errors="replace"))
            else:
                leave("snapshot", _answer_attach())
    except BaseException as error:
        try:
            leave("failure", (str(error) or type(error).__name__).encode(errors="replace"))
        except OSError:
            pass
    if is_cancelled():
        shutil.rmtree(folder, ignore_errors=True)
    # Before Python 3.13, a thread that has asked for its own object stays listed for ever.
    getattr(threading, "_active", {{}}).pop(threading.get_ident(), None)
answer({folder!a})
"""


def fetch_snapshot(pid: int, timeout: float) -> bytes:
    """In the saved format."""
    deadline = time.monotonic() + timeout
    try:
        target = psutil.Process(pid)
        _require_attachable(target)
        return _exchange(target, deadline, timeout)
    except psutil.NoSuchProcess:
        raise UsageError(f"There is no running process {pid}.") from None
    except psutil.AccessDenied:
        raise UsageError(f"The system does not let this user look at process {pid}.") from None
    except OSError as error:
        raise Error(f"Cannot attach to process {pid}: {error.strerror}.") from None


def _require_attachable(target: psutil.Process) -> None:
    if hasattr(os, "getuid") and target.uids().real != os.getuid():
        raise UsageError(f"Process {target.pid} belongs to another user.")
    if target.status() == psutil.STATUS_ZOMBIE:
        raise psutil.NoSuchProcess(target.pid)
    if target.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
        raise UsageError(f"Process {target.pid} is stopped, so it cannot answer.")


def _exchange(target: psutil.Process, deadline: float, timeout: float) -> bytes:
    folder = Path(tempfile.mkdtemp(prefix="tensorscope-"))
    may_still_run = False
    try:
        script = folder / "request.py"
        script.write_text(_SCRIPT.format(folder=str(folder)), "ascii")
        may_still_run = True
        try:
            inject(target, script)
        except (Error, psutil.Error):
            may_still_run = False
            raise
        while not (answers := [each for each in _ANSWERS if (folder / each).exists()]):
            if not target.is_running() or target.status() == psutil.STATUS_ZOMBIE:
                may_still_run = False
                raise Error(f"Process {target.pid} ended before it answered.")
            if time.monotonic() > deadline:
                raise _too_late(target.pid, timeout, (folder / "started").exists())
            time.sleep(_POLL_SECONDS)
        may_still_run = False
        return _read(target.pid, folder / answers[0])
    finally:
        if may_still_run:
            # A request cannot be taken back, and no other user may get to put a script there.
            (folder / "cancelled").touch()
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _read(pid: int, answer: Path) -> bytes:
    if answer.name == "snapshot":
        return answer.read_bytes()
    reason = answer.read_text("utf-8").partition("\n")[0].rstrip(".")
    if answer.name == "missing":
        raise UnsupportedError(
            f"Process {pid} cannot import this tensorscope ({reason}). Install it for that Python."
        )
    raise Error(f"Process {pid} could not take a snapshot: {reason}.")


def _too_late(pid: int, timeout: float, has_started: bool) -> Error:
    if has_started:
        return Error(f"Process {pid} did not finish its snapshot in {timeout:g} s. It goes on.")
    return Error(
        f"Process {pid} did not answer in {timeout:g} s: its main thread is idle or in native "
        "code, or it cannot open the request. It goes on, so try again while it is at work."
    )
