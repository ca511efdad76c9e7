"""The dtype and shape of a result, learned by computing with samples."""

import ast
import operator
from typing import Any

from tensorscope.adapters.base.samples import broadcast_shape, is_scalar, quietly
from tensorscope.adapters.base.writes import Operand
from tensorscope.capture.writes.rules import RULES

OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
}
REDUCTIONS = ("sum", "mean", "std", "var", "max", "min")
_REDUCTION_OPTIONS = frozenset(("axis", "dim", "keepdims", "keepdim"))
# On Python's integers, these could take any time.
_UNBOUNDED = ("pow", "lshift")
_MOST_AXES = 6


def combine(name: str, *parts: Operand | None) -> Operand | None:
    operands = [part for part in parts if part is not None]
    if len(operands) < len(parts) or name == "matmul":
        return None
    is_exact = all(operand.is_exact for operand in operands)
    is_text = any(type(operand.sample) in (str, bytes) for operand in operands)
    shape = broadcast_shape(*(operand.shape for operand in operands))
    if shape is None or is_text or (is_exact and name in _UNBOUNDED):
        return None
    try:
        with quietly(), RULES.unobserved():
            sample = getattr(operator, name)(*(operand.sample for operand in operands))
            sample = sample if is_exact else RULES.ones_like(sample)
    except Exception:
        return None
    requires_grad = any(operand.requires_grad for operand in operands)
    return Operand(sample, shape, requires_grad, is_exact=is_exact)


def reduce(
    name: str, array: Operand | None, arguments: list[Any], options: dict[str, Any]
) -> Operand | None:
    if array is None or not 0 < len(array.shape) <= _MOST_AXES or is_scalar(array.sample):
        return None
    if len(arguments) > 1 or not options.keys() <= _REDUCTION_OPTIONS:
        return None
    # Each axis gets a length of its own, by which it is recognised in the result.
    lengths = {axis + 2: size for axis, size in enumerate(array.shape)}
    try:
        with quietly(), RULES.unobserved():
            sample = array.sample[0]
            for length in reversed(lengths):
                sample = sample[None][[0] * length]
            result = getattr(sample, name)(*arguments, **options)
            shape = tuple(lengths.get(length, 1) for length in result.shape)
            sample = RULES.ones_like(result.reshape(-1)[:1] if shape else result)
    except Exception:
        return None
    return Operand(sample, shape, array.requires_grad)
