"""Finds the callbacks and iteration steps of a call, and raises inside a chosen one."""

from __future__ import annotations

import dis
import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from tensorscope._native.linux.guard import faults
from tensorscope.capture.tracking.sites import is_users
from tensorscope.errors import UnsupportedError
from tensorscope.sanitize.audit import cleanup_code
from tensorscope.sanitize.audit.call import Call, replay
from tensorscope.sanitize.audit.messages import Turn, TurnFault

MOST_TURNS = 20_000
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")


class InjectedError(RuntimeError):
    """What a callback or an iteration step raises under audit."""


class TurnTaker:
    """Makes calls, and lists their turns. With a fault, it raises at the start of that turn."""

    def __init__(self, audited: Call, fault: TurnFault | None = None) -> None:
        self.turns: list[Turn] = []
        self.has_fired = False
        self.code_seen: dict[int, CodeType] = {}  # by address
        self._audited = audited
        self._fault = fault
        self._cleanup_names = cleanup_code.CONVENTIONAL_NAMES | {
            method.name for method in audited.cleanup
        }
        self._root: FrameType | None = None

    def call(
        self, function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object:
        self.turns, self.has_fired = [], False
        with _on_entering_frames(self._enter):
            self._root = sys._getframe()
            try:
                return function(*args, **kwargs)
            finally:
                self._root = None

    def is_cleanup(self, code: CodeType, offset: int) -> bool:
        is_named = not self._cleanup_names.isdisjoint([code.co_name, code.co_name.lstrip("_")])
        return is_named or cleanup_code.is_in_handler(code, offset)

    def _enter(self, frame: FrameType) -> None:
        if self._root is None or self.has_fired or len(self.turns) == MOST_TURNS:
            return
        self.code_seen[id(frame.f_code)] = frame.f_code
        if not self._is_turn(frame) or not self._may_raise_in(frame):
            return
        if self._fault and self._fault.index == len(self.turns):
            self.has_fired = True
            raise self._fault.error("injected by tensorscope")
        self.turns.append(self._describe(frame))

    def _is_turn(self, frame: FrameType) -> bool:
        audited, code, caller = self._audited, frame.f_code, frame.f_back
        if caller is None or (caller is self._root and code in audited.own_code):
            return False
        if self._is_callback(frame):
            return True
        # A generator expression is part of the statement that it stands in.
        if not _is_iteration(code) or code.co_name == "<genexpr>":
            return False
        is_driven = caller is self._root or audited.owns_source(caller.f_code.co_filename)
        return is_driven and not cleanup_code.is_about_to_protect_itself(code, frame.f_lasti)

    def _is_callback(self, frame: FrameType) -> bool:
        """Whether the audited code was handed this, as opposed to a helper of its own."""
        audited, code, caller = self._audited, frame.f_code, frame.f_back
        if code is replay.__code__:
            return True
        if caller is None or code in audited.own_code or _is_iteration(code):
            return False
        if code in audited.given_callbacks:
            return True
        if code in audited.callbacks and _statement_of(caller) not in audited.own_code:
            return True
        # The interpreter too calls special methods natively.
        is_special = code.co_name.startswith("__") and code not in audited.callbacks
        if is_special and (caller is not self._root or isinstance(audited.function, type)):
            return False
        return is_users(code.co_filename) and faults.is_called_natively(frame)

    def _may_raise_in(self, frame: FrameType) -> bool:
        """Not in cleanup, and not inside a callback, whose own tidiness is not under audit."""
        for each in self._frames_from(frame):
            if self.is_cleanup(each.f_code, each.f_lasti):
                return False
            if each is not frame and self._is_handed_over(each):
                return False
        return True

    def _is_handed_over(self, frame: FrameType) -> bool:
        code = frame.f_code
        is_given = code in self._audited.given_callbacks and not _is_iteration(code)
        return code is replay.__code__ or (is_given and code not in self._audited.own_code)

    def _frames_from(self, frame: FrameType | None) -> Iterator[FrameType]:
        while frame is not None and frame is not self._root:
            yield frame
            frame = frame.f_back

    def _describe(self, frame: FrameType) -> Turn:
        code = frame.f_code
        name = frame.f_locals["label"] if code is replay.__code__ else code.co_qualname
        name = name.rpartition("<locals>.")[2]
        for caller in self._frames_from(frame.f_back):
            if is_users(file := caller.f_code.co_filename):
                return Turn(name, _is_iteration(code), file, caller.f_lineno, caller.f_code.co_name)
        return Turn(name, _is_iteration(code), "", 0, "")


def _statement_of(frame: FrameType) -> CodeType:
    """The code whose statement is running. A comprehension may have a frame of its own."""
    while frame.f_code.co_name in _COMPREHENSIONS and frame.f_back:
        frame = frame.f_back
    return frame.f_code


def _is_iteration(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_GENERATOR) or code.co_name == "__next__"


# Both versions report a frame that starts or resumes in this thread, but not a generator that is
# being closed or thrown into.
if sys.version_info >= (3, 12):

    @contextmanager
    def _on_entering_frames(enter: Callable[[FrameType], None]) -> Iterator[None]:
        monitoring, thread = sys.monitoring, threading.get_ident()

        def report(code: CodeType, offset: int) -> None:
            if threading.get_ident() == thread:
                enter(sys._getframe(1))

        tool = next((tool for tool in range(6) if monitoring.get_tool(tool) is None), None)
        if tool is None:
            raise UnsupportedError("every slot of sys.monitoring is taken")
        monitoring.use_tool_id(tool, "tensorscope")
        monitoring.register_callback(tool, monitoring.events.PY_START, report)
        monitoring.register_callback(tool, monitoring.events.PY_RESUME, report)
        monitoring.set_events(tool, monitoring.events.PY_START | monitoring.events.PY_RESUME)
        try:
            yield
        finally:
            monitoring.set_events(tool, 0)
            monitoring.free_tool_id(tool)

else:

    @contextmanager
    def _on_entering_frames(enter: Callable[[FrameType], None]) -> Iterator[None]:
        def report(frame: FrameType, event: str, argument: object) -> None:
            if frame.f_code.co_code[frame.f_lasti] == dis.opmap["RESUME"]:
                enter(frame)

        sys.settrace(report)
        try:
            yield
        finally:
            sys.settrace(None)
