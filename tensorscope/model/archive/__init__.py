"""Snapshots as files. docs/snapshot-files.md specifies the format, which every release must read.

`members` maps a graph to named members and back, `encoding` does the JSON among those, `container`
keeps members in a ZIP archive, and `checks` stands between a file and native code.
"""

import io
import os
from typing import BinaryIO

from tensorscope.errors import OutOfMemoryError, UsageError
from tensorscope.model.archive import container, members
from tensorscope.model.archive.container import UnreadableError
from tensorscope.model.archive.files import as_path, open_for_reading, write_atomically
from tensorscope.model.graph import HeapGraph

__all__ = ["from_bytes", "load", "save", "to_bytes"]


def save(heap: HeapGraph, path: str | os.PathLike[str]) -> None:
    write_atomically(as_path(path), to_bytes(heap))


def load(path: str | os.PathLike[str]) -> HeapGraph:
    with open_for_reading(as_path(path)) as file:
        return _read(file, os.fspath(path))


def to_bytes(heap: HeapGraph) -> bytes:
    return container.pack(members.members_of(heap))


def from_bytes(content: bytes, name: str) -> HeapGraph:
    """`name` is what errors call the content."""
    return _read(io.BytesIO(content), name)


def _read(file: BinaryIO, name: str) -> HeapGraph:
    try:
        return members.heap_from(container.unpack(file))
    except UnreadableError as error:
        raise UsageError(f"{name} {error}.") from None
    except ValueError as error:
        raise UsageError(f"{name} is corrupt: {error}.") from None
    except MemoryError:
        raise OutOfMemoryError(f"There is too little memory left to load {name}.") from None
