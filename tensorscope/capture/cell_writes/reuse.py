"""Work out which temporaries of an expression NumPy can reuse, without evaluating any of it."""

import ast
import operator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorscope.adapters.base.samples import broadcast_shape, quietly
from tensorscope.adapters.base.writes import Operand
from tensorscope.adapters.numpy import elision
from tensorscope.capture.writes.arithmetic import OPERATORS
from tensorscope.capture.writes.resolve import Resolver

_UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_COMPARISONS = {
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}


class _Value(NamedTuple):
    operand: Operand
    is_temporary: bool
    node: ast.expr


@dataclass(slots=True)
class Forecast:
    reused: list[str] = field(default_factory=list)  # the temporaries' expressions
    obstacles: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # of the arrays that it allocates
    complete: bool = True  # whether every part of the expression was understood


def forecast(expression: ast.expr, resolver: Resolver) -> Forecast:
    result = Forecast()
    _evaluate(expression, resolver, result)
    return result


def _evaluate(node: ast.expr, resolver: Resolver, result: Forecast) -> _Value | None:
    function: Any = None
    match node:
        case ast.BinOp(left, op, right) if type(op) is not ast.MatMult:
            name, parts = OPERATORS[type(op)], [left, right]
        case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
            name, parts = _COMPARISONS[type(op)], [left, right]
        case ast.UnaryOp(op, inner) if type(op) in _UNARY:
            name, parts = _UNARY[type(op)], [inner]
        case ast.Call(callee, [inner], []) if resolver.value(callee) is abs:
            name, parts = "abs", [inner]
        case ast.Call(callee, parts, []) if elision.is_elementwise(
            function := resolver.value(callee)
        ):
            name = "call"
        case _:
            # A call may allocate, even where the type of its result is known.
            operand = None if isinstance(node, ast.Call) else resolver.operand(node)
            if operand is not None and (operand.is_exact or elision.is_array(operand)):
                return _Value(operand, False, node)
            result.complete = False
            for child in (
                ast.iter_child_nodes(node) if isinstance(node, ast.Call | ast.Attribute) else ()
            ):
                if isinstance(child, ast.expr):
                    _evaluate(child, resolver, result)
            return None

    values = [value for part in parts if (value := _evaluate(part, resolver, result))]
    operands = [value.operand for value in values]
    if len(values) == len(parts) and not any(map(elision.is_array, operands)):
        operand = resolver.operand(node)
        result.complete &= operand is not None
        return None if operand is None else _Value(operand, False, node)
    outcome = (
        _apply(function if name == "call" else getattr(operator, name), operands)
        if len(values) == len(parts)
        else None
    )
    if outcome is None:
        result.complete = False
        return None
    if not _reuses(name, values, result):
        result.sizes.append(elision.size_of(outcome))
    return _Value(outcome, True, node)


def _apply(function: Any, operands: list[Operand]) -> Operand | None:
    shape = broadcast_shape(*(operand.shape for operand in operands))
    try:
        with quietly():
            outcome = Operand(function(*(operand.sample for operand in operands)), shape or ())
    except Exception:
        return None
    return outcome if elision.is_array(outcome) else None


def _reuses(name: str, values: list[_Value], result: Forecast) -> bool:
    obstacles = []
    for position, value in enumerate(values):
        if value.is_temporary:
            other = values[1 - position].operand if len(values) == 2 else None
            text = ast.unparse(value.node)
            obstacle = elision.obstacle(name, value.operand, other, on_left=position == 0)
            if obstacle is None:
                result.reused.append(text)
                return True
            obstacles.append(f"`{text}` is not reused: {obstacle}")
    result.obstacles += obstacles[:1]
    return False
