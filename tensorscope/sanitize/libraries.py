"""The native libraries in the process: whose an address is, and where each imports a function."""

import bisect
import mmap
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tensorscope._native.linux.guard import symbols
from tensorscope._native.linux.import_slots import ImportSlot, import_slots, loaded_libraries
from tensorscope.sanitize.names import function_name, library_name

_OWN_FOLDER = os.path.dirname(symbols.__file__) + os.sep
_INTERPRETER = re.compile(r"^$|/libpython3[^/]*$")
_RUNTIME = re.compile(r"(^|/)(ld-|linux-vdso|lib(c|m|pthread|gcc_s|stdc\+\+|ffi)[.-])[^/]*$")
_EVALUATORS = ("_PyEval_Eval", "_PyEval_Vector", "_TAIL_CALL_")


def is_own(library: str) -> bool:
    """Our hooks must reach the real functions, and are nobody's culprit."""
    return library.startswith(_OWN_FOLDER)


def is_interpreter(library: str) -> bool:
    return bool(_INTERPRETER.search(library))


def is_extension(library: str) -> bool:
    return not (is_interpreter(library) or is_own(library) or _RUNTIME.search(library))


def loaded_ranges() -> dict[str, tuple[int, int]]:
    return {path: (start, end) for path, _, start, end in loaded_libraries()}


class NativeFrame(NamedTuple):
    """An address as its library's file has it, so that it means the same in any process."""

    library: str  # empty for the executable
    offset: int

    @property
    def function(self) -> str | None:
        return _function_at(self.library or "/proc/self/exe", self.offset)

    def __str__(self) -> str:
        file = library_name(self.library or sys.executable)
        return f"`{self.function}` in {file}" if self.function else f"{file}+{self.offset:#x}"


class AddressBook:
    """The libraries that are loaded now."""

    def __init__(self) -> None:
        self._libraries = sorted(loaded_libraries(), key=lambda library: library[2])
        self._starts = [start for _, _, start, _ in self._libraries]

    def frame_at(self, address: int) -> NativeFrame | None:
        path, bias, start, end = self._libraries[bisect.bisect(self._starts, address) - 1]
        return NativeFrame(path, address - bias) if start <= address < end else None

    def frames(self, stack: Sequence[int]) -> tuple[NativeFrame, ...]:
        # A return address may lie just past the end of the function that made the call.
        addresses = [*stack[:1], *(address - 1 for address in stack[1:])]
        return tuple(filter(None, map(self.frame_at, addresses)))


def responsible_frame(frames: Iterable[NativeFrame]) -> NativeFrame | None:
    """The innermost frame of an extension, unless Python code stands between it and the event."""
    for frame in frames:
        if is_extension(frame.library):
            return frame
        if is_interpreter(frame.library) and (frame.function or "").startswith(_EVALUATORS):
            break
    return None


def describe_culprit(frames: Sequence[NativeFrame]) -> str:
    fallback = next((frame for frame in frames if not is_own(frame.library)), "unknown native code")
    return str(responsible_frame(frames) or fallback)


@lru_cache(maxsize=4096)
def _function_at(path: str, offset: int) -> str | None:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            name = symbols.function_at(image, offset)
    except (OSError, ValueError):
        return None
    return name and function_name(name)


# A search reads every relocation of a library, and a library with a slot is never unloaded.
_searched: defaultdict[str, set[str]] = defaultdict(set)
_slots: defaultdict[str, dict[ImportSlot, None]] = defaultdict(dict)


def imports_of(symbols: Iterable[str]) -> dict[str, list[ImportSlot]]:
    """For each symbol, its slots in every loaded library but our own."""
    paths = loaded_ranges().keys()
    found = {}
    for symbol in symbols:
        # Searching the executable's empty path searches everything.
        for path in paths - _searched[symbol] if _searched[symbol] else [""]:
            slots = import_slots(symbol, path)
            _slots[symbol] |= dict.fromkeys(slot for slot in slots if not is_own(slot.library))
        _searched[symbol] |= paths
        found[symbol] = list(_slots[symbol])
    return found
