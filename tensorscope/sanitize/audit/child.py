"""A forked process that reports over a pipe, and that leaves nothing behind however it ends."""

from __future__ import annotations

import _posixshmem  # type: ignore[import-not-found]
import gc
import os
import resource
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing import Pipe, resource_tracker
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

from tensorscope._native.linux.guard import faults
from tensorscope.errors import Error
from tensorscope.sanitize.libraries import AddressBook, NativeFrame

if TYPE_CHECKING:
    import psutil

_POLL_SECONDS = 0.1

# In a child: the files of the shared memory that it has created.
created_segments: list[str] = []


class Hung(NamedTuple):
    seconds: float


class Died(NamedTuple):
    how: str
    stack: tuple[NativeFrame, ...]
    refused_address: int  # if it died of an access that the memory there does not allow


class Finished(NamedTuple):
    """The child's work is done, or failed for this reason."""

    failure: str | None = None


class _Created(NamedTuple):
    file: str


class Child:
    """Runs `work` in a new process, from which `receive` takes whatever it yields."""

    def __init__(self, work: Callable[[], Iterable[object]], on_wait: Callable[[], None]) -> None:
        self._on_wait = on_wait
        self._files: list[str] = []
        self._has_tidied = False
        self._crash = faults.CrashRecord()
        self._reader, self._writer = Pipe(duplex=False)
        try:
            # Python and JAX warn that a child may hang. We watch for that.
            with warnings.catch_warnings(action="ignore"):
                self._pid = os.fork()
        except OSError as error:
            raise Error(f"Cannot start a process for the audit: {error.strerror}.") from None
        if self._pid == 0:
            self._serve(work)
        self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._has_tidied and self._status() is None:
            _kill_descendants(self._pid)
        # Its group may outlive it, or it may not have made one yet.
        for kill in (os.killpg, os.kill):
            with suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)
        self._reader.close()
        for file in self._files:
            with suppress(OSError):
                os.unlink(file)

    def receive(self, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while True:
            self._on_wait()
            # The pipe alone would not tell, for the child's own children hold it open too.
            status = self._status()
            wait = 0 if status else min(_POLL_SECONDS, max(deadline - time.monotonic(), 0))
            try:
                message = self._reader.recv() if self._reader.poll(wait) else None
            except (EOFError, OSError):
                message = None
                time.sleep(min(wait, 0.001))
            if isinstance(message, _Created):
                self._files.append(message.file)
            elif message is not None:
                self._has_tidied = isinstance(message, Finished)
                return message
            elif status:
                stack = AddressBook().frames(self._crash.stack())
                return Died(status, stack, self._crash.refused_address())
            elif time.monotonic() >= deadline:
                return Hung(seconds)

    def _status(self) -> str | None:
        """How it ended, if it has. It stays a zombie, so that its number cannot be reused."""
        try:
            end = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # SIGCHLD is ignored
            return "an unknown status"
        if end is None:
            return None
        if end.si_code == os.CLD_EXITED:
            return f"exit status {end.si_status}"
        names = {each.value: each.name for each in signal.Signals}
        return names.get(end.si_status, f"signal {end.si_status}")

    def _serve(self, work: Callable[[], Iterable[object]]) -> NoReturn:
        failure = None
        try:
            try:
                self._isolate()
                for message in work():
                    self._writer.send(message)
            except BaseException as error:
                failure = f"{type(error).__name__}: {error}".partition("\n")[0]
            _kill_descendants(os.getpid())
            self._writer.send(Finished(failure))
        finally:
            os._exit(0)  # The parent's exit handlers and buffered files are not ours to run.

    def _isolate(self) -> None:
        gc.freeze()  # Collections are then quick, and copy none of the parent's pages.
        os.setpgid(0, 0)
        faults.bind_to_parent()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self._crash.fill_on_crash()
        self._reader.close()
        sys.settrace(None)
        sys.setprofile(None)
        self._streams = sys.stdin, sys.stdout, sys.stderr  # kept from being finalized
        sys.stdin = sys.stdout = sys.stderr = open(os.devnull, "r+")  # noqa: SIM115
        for descriptor in range(3):
            os.dup2(sys.stdout.fileno(), descriptor)
        self._report_shared_memory()

    def _report_shared_memory(self) -> None:
        """The parent removes it in the end. multiprocessing's tracker would be killed too soon."""
        shm_open = _posixshmem.shm_open

        def reporting_open(path: str, flags: int, mode: int = 0o777) -> int:
            descriptor: int = shm_open(path, flags, mode)
            if flags & os.O_EXCL:
                created_segments.append(f"/dev/shm/{path.lstrip('/')}")
                self._writer.send(_Created(created_segments[-1]))
            return descriptor

        def register(name: Any, rtype: str) -> None:
            if rtype == "semaphore":
                self._writer.send(_Created(f"/dev/shm/sem.{name.lstrip('/')}"))

        _posixshmem.shm_open = reporting_open
        resource_tracker.register = register
        resource_tracker.unregister = lambda name, rtype: None


def descendants(pid: int) -> list[psutil.Process]:
    if pid == os.getpid():
        try:  # The usual answer, without reading all of /proc.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
    import psutil

    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def _kill_descendants(pid: int) -> None:
    """Those too that have left its process group."""
    for process in descendants(pid):
        with suppress(Exception):  # It has ended meanwhile.
            process.kill()
