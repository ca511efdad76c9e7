"""The folder of records. A process keeps a lock on its own, so an unlocked one's has died."""

import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tensorscope.errors import UnsupportedError, UsageError
from tensorscope.model.record import SIZE, ProcessRecord, parse_record

if sys.platform != "win32":
    import fcntl

_RECORD, _UNWRITTEN = ".record", ".new-record"
_MOST_KEPT, _OLDEST_SECONDS = 20, 30 * 24 * 3600


def folder() -> Path:
    if chosen := os.environ.get("TENSORSCOPE_RECORDS"):
        return Path(chosen).absolute()
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "tensorscope", "records").absolute()


def create() -> tuple[int, Path]:
    """A locked file that only this user can read. No reader sees it before `publish`."""
    folder().mkdir(0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(_UNWRITTEN, f"{os.getpid()}-", folder())
    with suppress(OSError):  # some network file systems have no locks
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return descriptor, Path(name)


def publish(path: Path) -> Path:
    return path.rename(path.with_suffix(_RECORD))


def prune() -> None:
    dead = [pair for pair in _newest_first("*", _RECORD, _UNWRITTEN) if not _is_alive(pair[1])]
    for rank, (changed, path) in enumerate(dead):
        if rank >= _MOST_KEPT or changed < time.time() - _OLDEST_SECONDS:
            with suppress(OSError):
                path.unlink()


def newest_of_the_dead() -> ProcessRecord:
    if sys.platform != "linux":
        raise UnsupportedError("Records need Linux.")
    for _, path in _newest_first("*", _RECORD):
        if not _is_alive(path):
            return _read(path)
    raise UsageError(
        f"No process has died while it was recorded in {folder()}. "
        "`%limit on`, `%track on` and `tensorscope run` keep a record."
    )


def record_of(pid: int, since: float) -> ProcessRecord | None:
    """Of a process that was alive at the time `since`, and may still be."""
    for changed, path in _newest_first(str(pid), _RECORD)[:1]:
        with suppress(UsageError):
            return _read(path) if changed >= since - 2 else None
    return None


def _newest_first(pid: str, *suffixes: str) -> list[tuple[float, Path]]:
    found = []
    with suppress(OSError):
        for path in (each for suffix in suffixes for each in folder().glob(f"{pid}-*{suffix}")):
            with suppress(OSError):
                if path.is_file() and (status := path.lstat()).st_uid == os.getuid():
                    found.append((status.st_mtime, path))
    return sorted(found, reverse=True)


def _is_alive(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:  # without locks, the name tells
        return Path("/proc", path.name.partition("-")[0]).exists()
    return False


def _read(path: Path) -> ProcessRecord:
    try:
        with path.open("rb") as file:
            return parse_record(file.read(SIZE + 1), str(path))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
