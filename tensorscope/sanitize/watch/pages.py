"""Which of a target's pages can be trapped, and the hooks that let the system fill them.

A page that also holds another allocation is never trapped. A system call that wrote to that
neighbour would fail, and a thread that blocks signals would die.
"""

import mmap
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tensorscope._native.linux.watch import traps
from tensorscope.capture.shared_objects import imports_of
from tensorscope.errors import UsageError
from tensorscope.sanitize.libraries import AddressBook, is_extension

Range = tuple[int, int]
PAGE = mmap.PAGESIZE


class Pages(NamedTuple):
    trapped: list[Range]
    compared: list[Range]
    is_shared: bool  # some can be written through another mapping


class _Mapping(NamedTuple):
    start: int
    end: int
    permissions: bytes
    is_file: bool


def pages_of(spans: list[Range]) -> Pages:
    """Each span lies within one allocation."""
    trapped, compared, is_shared = [], [], False
    mappings = list(_mappings())
    for start, end in spans:
        beneath = [each for each in mappings if each.start < end and start < each.end]
        is_shared |= any(each.permissions.endswith(b"s") for each in beneath)
        low, high = -(-start // PAGE) * PAGE, end // PAGE * PAGE
        # A file's pages hold no other allocation, and reading one kills us if the file has shrunk.
        is_file = all(each.is_file for each in beneath)
        if is_file:
            low, high = start // PAGE * PAGE, -(-end // PAGE) * PAGE
        if low < high and traps.is_watched(low, high):
            raise UsageError("Another watch is open on the same pages. Watch their common base.")
        if low < high and all(each.permissions.startswith(b"rw-") for each in beneath):
            trapped.append((low, high))
            compared += [edge for edge in ((start, low), (high, end)) if edge[0] < edge[1]]
        elif not is_file:
            compared.append((start, end))
    return Pages(trapped, compared, is_shared)


def _mappings() -> Iterator[_Mapping]:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        # A library's own data may share a page with anything, so it counts as no file.
        if b".so" not in line[-20:]:
            addresses, permissions, *_, path = line.split(maxsplit=5)
            start, _, end = addresses.partition(b"-")
            yield _Mapping(int(start, 16), int(end, 16), permissions, path.startswith(b"/"))


class FillingHooks:
    """In every loaded library, for as long as any watch has traps."""

    def __init__(self) -> None:
        self._users = 0
        self._undo = ExitStack()

    def acquire(self) -> None:
        self._users += 1
        if self._users == 1:
            for symbol, slots in imports_of(traps.FILLING_HOOKS).items():
                for slot in slots:
                    if slot.library != traps.__file__:
                        self._undo.callback(slot.remove, traps.FILLING_HOOKS[symbol])
                        slot.insert(traps.FILLING_HOOKS[symbol])

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self._undo.close()


FILLING_HOOKS = FillingHooks()


def native_function_at(instruction: int) -> str | None:
    frame = AddressBook().frame_at(instruction)
    return frame.function if frame and is_extension(frame.library) else None
