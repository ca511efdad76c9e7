"""Read and write files so that a failure is one line, and loses nothing."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tensorscope.errors import UsageError


def as_path(path: str | os.PathLike[str]) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str):
        raise UsageError(f"A path is a str or a Path, not {type(path).__name__}.")
    if not text or "\0" in text:
        raise UsageError(f"{text!r} is not a file's name.")
    if text.endswith(("/", os.sep)):  # Path would drop that, and make it a file's name.
        raise UsageError(f"{text} is a folder's name, not a file's.")
    return Path(os.path.expanduser(text))


def require_file(path: Path) -> None:
    """A pipe or a device is refused, since opening one may wait for ever."""
    if not os.path.exists(path):
        raise UsageError(f"There is no file {path}.")
    if not os.path.isfile(path):
        raise UsageError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}.")


def require_destination(path: Path) -> None:
    if os.path.exists(path):
        require_file(path)
    elif not os.path.isdir(path.parent):
        raise UsageError(f"Cannot write {path}: there is no folder {path.parent}.")


@contextmanager
def open_for_reading(path: Path) -> Iterator[BinaryIO]:
    require_file(path)
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole of the new one, even if the process dies."""
    require_destination(path)
    target = Path(os.path.realpath(path))  # a link stays a link
    draft = target.with_name(f".tensorscope-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # there may be no old file, or no permissions on this disk
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
