"""What a statement reads on the way to its write."""

import ast
import types
from collections.abc import Iterable, Iterator

from tensorscope.adapters.base.writes import Input
from tensorscope.capture.writes.arithmetic import OPERATORS
from tensorscope.capture.writes.resolve import Resolver
from tensorscope.capture.writes.rules import RULES

_METADATA = ("shape", "dtype", "device", "ndim")


def inputs_of(node: ast.AST, resolver: Resolver, operation: str = "") -> Iterator[Input]:
    """Each array that the expression names, with the operation that reads it first."""
    if isinstance(node, ast.expr) and resolver.measure(node) is not None:
        return
    if isinstance(node, ast.expr) and (target := resolver.target(node)):
        yield Input(target, operation)
        return
    match node:
        case ast.BinOp(left, op, right):
            for side, other in ((left, right), (right, left)):
                if target := resolver.target(side):
                    operand = resolver.operand(other)
                    requires_grad = None if operand is None else operand.requires_grad
                    yield Input(target, OPERATORS[type(op)], side is left, requires_grad)
                else:
                    yield from inputs_of(side, resolver, OPERATORS[type(op)])
            return
        case ast.Attribute(_, name) if name in _METADATA:
            return
        case ast.Call(function, arguments, keywords):
            parts: list[ast.AST] = [*arguments, *(each.value for each in keywords)]
            parts += [function.value] if isinstance(function, ast.Attribute) else []
            operation = "call" if _is_user_code(function, resolver) else name_of(function)
            only = resolver.target(arguments[0]) if len(arguments) == 1 and not keywords else None
            if only and (callee := resolver.find(function)):
                yield Input(only, operation, callee=callee.value)
                parts = parts[1:]
        case ast.UnaryOp(ast.USub() | ast.Invert(), inner):
            parts, operation = [inner], "neg"
        case _:
            parts = list(ast.iter_child_nodes(node))
            operation = "compare" if isinstance(node, ast.Compare) else "call"
    for part in parts:
        yield from inputs_of(part, resolver, operation)


def calls_in(nodes: Iterable[ast.AST]) -> list[ast.Call]:
    return [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Call)]


def calls_user_code(nodes: Iterable[ast.AST], resolver: Resolver) -> bool:
    return any(_is_user_code(call.func, resolver) for call in calls_in(nodes))


def _is_user_code(function: ast.expr, resolver: Resolver) -> bool:
    if isinstance(function, ast.Attribute):
        owner = resolver.find(function.value)
        if owner is None:  # a property could give anything, but a result is judged by itself
            return isinstance(function.value, ast.Attribute)
        if owner.target is not None:
            return False
    value = resolver.value(function)
    is_builtin = type(value) is types.BuiltinFunctionType or value is float or value is int
    return not (is_builtin or RULES.defines(value))


def name_of(function: ast.expr) -> str:
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "call")
