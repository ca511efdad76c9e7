"""Other processes, and what is shared with them. The fields are part of the snapshot format."""

from typing import NamedTuple


class ChildProcess(NamedTuple):
    pid: int
    name: str
    private_bytes: int  # pages that only children share are split among them
    node: int | None  # None if no object is known to keep it
    faults: int = 0  # how often it has touched a new page, or 0 if that is unknown


class Copying(NamedTuple):
    """A container of Python objects whose pages forked children are copying."""

    node: int
    copied_bytes: int  # so far, by all of them
    full_bytes: int  # once each has read all of it
    children: tuple[int, ...]  # their pids


class Descriptors(NamedTuple):
    """The buffers in shared memory that each keep a file descriptor open."""

    buffers: tuple[int, ...]
    open_count: int  # of the whole process
    most: int  # that it may have open
