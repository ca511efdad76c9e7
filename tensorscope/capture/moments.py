"""Run source one statement at a time, with a capture after each."""

import ast
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from tensorscope.capture.heap import capture
from tensorscope.capture.scope import Compiler
from tensorscope.errors import UsageError
from tensorscope.model.graph import HeapGraph

MOST_STATEMENTS = 100


class CompiledStatement(NamedTuple):
    first_line: int
    last_line: int
    code: CodeType


class Script(NamedTuple):
    statements: list[CompiledStatement]
    names: tuple[str, ...]  # every name that it mentions, in order


def prepare(tree: ast.Module, compiler: Compiler, *, shows_value: bool) -> Script:
    """Compile all of it first, so that a mistake anywhere runs nothing.

    With `shows_value`, a final expression is displayed.
    """
    if not 0 < len(tree.body) <= MOST_STATEMENTS:
        raise UsageError(f"The cell needs from 1 to {MOST_STATEMENTS} statements.")
    last = tree.body[-1]
    statements = [_compile(node, shows_value and node is last, compiler) for node in tree.body]
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    names.sort(key=lambda node: (node.lineno, node.col_offset))
    return Script(statements, tuple(dict.fromkeys(node.id for node in names)))


def _compile(node: ast.stmt, is_shown: bool, compiler: Compiler) -> CompiledStatement:
    if is_shown and isinstance(node, ast.Expr):
        code = compiler(ast.Interactive([node]), "single")
    else:
        code = compiler(ast.Module([node], []), "exec")
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return CompiledStatement(first, node.end_lineno or first, code)


def run(
    script: Script, namespace: dict[str, Any]
) -> Iterator[tuple[CompiledStatement | None, HeapGraph]]:
    """The heap before the first statement, and after each. Their exceptions pass through."""
    yield None, capture(namespace)
    for statement in script.statements:
        exec(statement.code, namespace)
        yield statement, capture(namespace)
