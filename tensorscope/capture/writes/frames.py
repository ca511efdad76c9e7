"""Find a statement's names in the frame that a debugger is in, or in one that has raised."""

import ast
import builtins
import inspect
import sys
from dataclasses import replace
from traceback import walk_tb
from types import FrameType, TracebackType
from typing import Any

from tensorscope._native.heap.interpreter import frame_locals
from tensorscope.adapters.base.stored import is_instance, loaded, stored_attributes
from tensorscope.adapters.ipython.shell import default_namespace
from tensorscope.capture.roots import OWN_FOLDER
from tensorscope.capture.scope import Scope, caller_scope
from tensorscope.capture.tracking.sites import is_users

LONGEST_STATEMENT = 10_000


def scope_for(statement: object, namespace: dict[str, Any] | None) -> Scope:
    scope = caller_scope(namespace)
    if namespace is not None and namespace is not default_namespace():
        return scope
    # A function that asks has names of its own, even if it was called from a prompt.
    if namespace is None and _caller().f_code.co_flags & inspect.CO_OPTIMIZED:
        return scope
    return _at_prompt(scope) or _after_failure(statement, scope) or scope


def is_plain_local(name: str, scope: Scope) -> bool:
    """Whether a function would read it from its frame, as against from a cell or a mapping."""
    code = (scope.frame or _caller()).f_code
    is_function = bool(code.co_flags & inspect.CO_OPTIMIZED) and not scope.at_prompt
    return is_function and name in code.co_varnames and name not in code.co_cellvars


def copies_locals() -> bool:
    """Before Python 3.13, tracing keeps a dict of each frame's variables."""
    is_traced = sys.gettrace() is not None or sys.getprofile() is not None
    return is_traced and sys.version_info < (3, 13)


def under_construction() -> list[object]:
    """The objects whose `__init__` this thread is in. The call of each one's class refers to it.

    From Python 3.13 on, that reference may be in a frame instead, where the walk has counted it.
    """
    if sys.version_info >= (3, 13):
        return []
    found: dict[int, object] = {}
    frame = sys._getframe(1)  # our own would refer to itself, and keep its callers' locals
    while (caller := frame.f_back) is not None:
        code = frame.f_code
        if code.co_name == "__init__" and code.co_argcount:
            instance = frame_locals(frame).get(code.co_varnames[0])
            found[id(instance)] = instance
            if "__init__" in caller.f_code.co_names and caller.f_code.co_name != "__init__":
                del found[id(instance)]  # it may have been called by name
        frame = caller
    return [each for each in found.values() if each is not None]


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(OWN_FOLDER):
        frame = frame.f_back
    return frame


def _at_prompt(scope: Scope) -> Scope | None:
    debugger_class = loaded("bdb", "Bdb")
    frame: FrameType | None = _caller() if debugger_class else None
    while frame is not None:
        if frame.f_code.co_name == "interaction":
            debugger = frame_locals(frame).get("self")
            state = stored_attributes(debugger) if is_instance(debugger, debugger_class) else {}
            if type(current := state.get("curframe")) is FrameType:
                # What was assigned at the prompt has yet to reach the frame.
                assigned = state.get("curframe_locals")
                is_own = type(assigned) is dict and assigned is not current.f_globals
                found = _within(current, scope, assigned if is_own else None)
                return replace(found, at_prompt=True)
        frame = frame.f_back
    return None


def _after_failure(statement: object, scope: Scope) -> Scope | None:
    """The innermost frame that has all the missing names, and the user's before a library's."""
    failure = vars(sys).get("last_traceback")
    if type(failure) is not TracebackType:
        return None
    known = (scope.locals, scope.globals, vars(builtins))
    missing = {n for n in _names_in(statement) if not any(dict.__contains__(k, n) for k in known)}
    frames = [frame for frame, _ in walk_tb(failure)][::-1] if missing else []
    for frame in sorted(frames, key=lambda frame: not is_users(frame.f_code.co_filename)):
        found = _within(frame, scope)
        if missing & found.locals.keys() and missing <= {*found.locals, *found.globals}:
            return None if _is_the_shells(frame) else found
    return None


def _is_the_shells(frame: FrameType) -> bool:
    """The frame that ran the cell has a `self` too."""
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("IPython", "tensorscope")


def _within(frame: FrameType, scope: Scope, assigned: dict[str, Any] | None = None) -> Scope:
    names = {**frame_locals(frame), **(assigned or {})}
    return Scope(scope.namespace, frame.f_globals, names, frame if names else None)


def _names_in(statement: object) -> set[str]:
    """Those that it reads. A bad statement is reported later."""
    if type(statement) is not str or len(statement) > LONGEST_STATEMENT:
        return set()
    try:
        nodes = list(ast.walk(ast.parse(statement.strip())))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    updated = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {each.id for each in names if isinstance(each.ctx, ast.Store) and each not in updated}
    return {each.id for each in names} - bound
