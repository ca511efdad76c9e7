"""Resolve an expression where the caller would."""

import ast
import builtins
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from tensorscope._native.heap.interpreter import calling_scopes
from tensorscope.adapters.base.stored import is_instance, stored_attributes, type_name
from tensorscope.adapters.ipython.shell import default_namespace
from tensorscope.capture.roots import OWN_FOLDER
from tensorscope.errors import UsageError, unknown_name

# Is given a tree and a mode.
Compiler = Callable[[Any, str], CodeType]


@dataclass(frozen=True, slots=True)
class Scope:
    # Whose names are the snapshot's variables.
    namespace: dict[str, Any]
    globals: dict[str, Any]
    locals: dict[str, Any]
    # Whose names these are, if that is not the caller's: it has raised, or a debugger is in it.
    frame: FrameType | None = None
    at_prompt: bool = False


def checked_namespace(namespace: dict[str, Any] | None) -> dict[str, Any]:
    if namespace is None:
        return default_namespace()
    if not is_instance(namespace, dict):
        raise UsageError(f"namespace must be a dict, not {type_name(type(namespace))}.")
    return namespace


def caller_scope(namespace: dict[str, Any] | None) -> Scope:
    if namespace is not None:
        return Scope(checked_namespace(namespace), namespace, {})
    default = default_namespace()
    for filename, global_names, local_names in calling_scopes():
        if not filename.startswith(OWN_FOLDER):
            # Code run by exec has globals that belong to no module, and those are its variables.
            module = sys.modules.get(global_names.get("__name__", ""))
            is_module = stored_attributes(module) is global_names
            return Scope(default if is_module else global_names, global_names, local_names)
    return Scope(default, default, {})


def parse(source: str, mode: str) -> Any:
    try:
        return ast.parse(source.strip(), mode=mode)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it cannot be parsed"
        what = "expression" if mode == "eval" else "statement"
        raise UsageError(f"{quoted(source)} is not a Python {what}: {reason}.") from None


def without_comment(source: str) -> str:
    source = source.strip()
    return (
        ast.get_source_segment(source, parse(source, "eval").body) or source
        if "#" in source
        else source
    )


def look_up(name: str, scope: Scope) -> object:
    for names in (scope.locals, scope.globals, vars(builtins)):
        if dict.__contains__(names, name):
            return dict.__getitem__(names, name)
    raise unknown_name(name, [*scope.locals, *dict.keys(scope.globals)])


def evaluate(source: str, scope: Scope) -> object:
    """Evaluate once, in a copy of the scope, so that nothing is added to the user's namespace."""
    tree = parse(source, "eval")
    if isinstance(tree.body, ast.Name):
        return look_up(tree.body.id, scope)
    names = {**dict(dict.items(scope.globals)), **scope.locals}
    try:
        return eval(compile(tree, "<expression>", "eval"), names)
    except Exception as error:
        if type(error) is NameError and error.name:
            failure = unknown_name(error.name, list(names))
        else:
            reason = traceback.format_exception_only(error)[-1].strip().partition("\n")[0]
            failure = UsageError(f"{quoted(source)} raised {reason}")
    finally:
        names.clear()
    # Raised out here, so that it does not keep the first error and its frames as its context.
    raise failure


def quoted(source: str) -> str:
    text = " ".join(source.split())
    return f"`{text if len(text) <= 60 else text[:57] + '...'}`"
