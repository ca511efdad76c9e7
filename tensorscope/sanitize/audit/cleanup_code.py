"""Recognises cleanup in bytecode, so that it needs no source."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from functools import cache
from types import CodeType

CONVENTIONAL_NAMES = frozenset(
    {"__exit__", "__aexit__", "__del__", "aclose", "cleanup", "close", "dispose", "finalize"}
    | {"join", "release", "shutdown", "stop", "terminate"}
)
_BROAD_EXCEPTIONS = ("Exception", "BaseException")
_RESUME_LOCATION = 0b11  # of RESUME's argument: zero at the start, otherwise after a yield


def is_in_handler(code: CodeType, offset: int) -> bool:
    """Whether an instruction is part of an `except` clause, or of any copy of a `finally` one."""
    handlers = _handlers_of(code)
    return handlers.line_at(offset) in handlers.lines


def owes_cleanup(code: CodeType, offset: int) -> bool:
    """Whether an instruction is inside a `with` block, or a `try` that has a `finally`."""
    handlers = _handlers_of(code)
    return any(map(handlers.is_unconditional, handlers.around(offset)))


def is_about_to_protect_itself(code: CodeType, offset: int) -> bool:
    """Whether code is only just starting, and has a handler further on for any exception.

    A `with` counts only in a generator, since elsewhere it is over before the next step.
    """
    is_start = code.co_code[offset + 1] & _RESUME_LOCATION == 0
    counts_with = bool(code.co_flags & inspect.CO_GENERATOR)
    return is_start and _handlers_of(code).catches_anything(counts_with)


@cache
def _handlers_of(code: CodeType) -> _Handlers:
    return _Handlers(code)


class _Handlers:
    """CPython compiles a handler as PUSH_EXC_INFO and its body. That body is in turn guarded by an
    epilogue, which starts with COPY and restores the exception state. A `finally` clause is also
    copied into each normal exit, where only its line numbers give it away.
    """

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self._lines = {at: line for start, end, line in code.co_lines() for at in range(start, end)}
        self._operations = {each.offset: each.opname for each in bytecode}
        self._targets = {
            offset: entry.target
            for entry in bytecode.exception_entries  # type: ignore[attr-defined]
            for offset in range(entry.start, entry.end, 2)
        }
        self._except_lines = self._lines_of("CHECK_EXC_MATCH")
        self._with_lines = self._lines_of("WITH_EXCEPT_START")
        self._broad_lines = {
            self.line_at(each.offset) for each in bytecode if each.argrepr in _BROAD_EXCEPTIONS
        }
        inside = {self.line_at(offset) for offset in self._targets if self._is_inside(offset)}
        self.lines = inside - self._with_lines - {None}

    def line_at(self, offset: int) -> int | None:
        return self._lines.get(offset)

    def around(self, offset: int) -> Iterator[int]:
        """Where an exception goes from here, and from there, each handler's epilogue left out."""
        while (target := self._targets.get(offset)) is not None:
            yield target
            offset = self._targets.get(target, -1) if self._is_handler(target) else target

    def is_unconditional(self, target: int) -> bool:
        return self._is_handler(target) and self.line_at(target + 2) not in self._except_lines

    def catches_anything(self, counts_with: bool) -> bool:
        handlers = filter(self._is_handler, set(self._targets.values()))
        lines = {self.line_at(target + 2) for target in handlers}
        narrow = self._except_lines - self._broad_lines
        return bool(lines - narrow - (set() if counts_with else self._with_lines))

    def _is_handler(self, target: int) -> bool:
        return self._operations[target] == "PUSH_EXC_INFO"

    def _is_inside(self, offset: int) -> bool:
        return any(self._operations[target] == "COPY" for target in self.around(offset))

    def _lines_of(self, operation: str) -> set[int | None]:
        return {self.line_at(at) for at, name in self._operations.items() if name == operation}
