"""The native libraries in the process: whose an address is, and where each imports a function."""

import bisect
import mmap
import re
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tensorscope._native.linux.guard import symbols
from tensorscope._native.linux.import_slots import loaded_libraries
from tensorscope.capture.shared_objects import is_interpreter, is_own
from tensorscope.sanitize.names import function_name, library_name

_RUNTIME = re.compile(r"(^|/)(ld-|linux-vdso|lib(c|m|pthread|gcc_s|stdc\+\+|ffi)[.-])[^/]*$")
_EVALUATORS = ("_PyEval_Eval", "_PyEval_Vector", "_TAIL_CALL_")
# Without optimisation, the inline functions of CPython's headers and Cython's have frames too.
_HELPERS = ("Py_DECREF", "Py_XDECREF", "Py_INCREF", "Py_XINCREF", "_Py_", "__Pyx_")


def is_extension(library: str) -> bool:
    return not (is_interpreter(library) or is_own(library) or _RUNTIME.search(library))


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
        if is_extension(frame.library) and not (frame.function or "").startswith(_HELPERS):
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
