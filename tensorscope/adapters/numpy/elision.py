"""When NumPy computes into a temporary instead of allocating (its temp_elide.c and number.c)."""

import math
import sys
from typing import Any

from tensorscope.adapters.base.writes import Operand
from tensorscope.adapters.numpy.writes import is_library_ufunc

SMALLEST = 256 * 1024
_EITHER_SIDE = ("add", "mul", "and_", "or_", "xor")
_LEFT_SIDE = ("sub", "truediv", "floordiv", "lshift", "rshift")
_UNARY = ("neg", "pos", "abs", "invert")


def is_array(operand: Operand) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(operand.sample) is numpy.ndarray and operand.shape != ()


def is_elementwise(function: Any) -> bool:
    return is_library_ufunc(function) and not function.signature


def size_of(array: Operand) -> int:
    return int(math.prod(array.shape) * array.sample.itemsize)


def obstacle(
    operation: str, temporary: Operand, other: Operand | None, on_left: bool
) -> str | None:
    """What keeps an operation from reusing its temporary operand, if anything does."""
    numpy, dtype = sys.modules["numpy"], temporary.sample.dtype
    if operation == "call":
        return "a function call never does (pass out=)"
    if size_of(temporary) < SMALLEST:
        return "it is smaller than 256 KiB"
    if operation in _UNARY:
        return "the result has another dtype" if operation == "abs" and dtype.kind == "c" else None
    if operation == "pow" and on_left and other is not None and not is_array(other):
        is_quick = other.sample == 2 or (dtype.kind in "fc" and other.sample in (0.5, -1))
        return None if is_quick else "only the powers 2, 0.5 and -1 do"
    if other is None or operation not in (*_EITHER_SIDE, *_LEFT_SIDE):
        return "this operator never does"
    if not on_left and operation not in _EITHER_SIDE:
        return "it is on the right of an operator that does not commute"
    if not on_left and isinstance(other.sample, numpy.generic):
        return "a NumPy scalar on the left takes over the operation"
    if other.shape not in ((), temporary.shape):
        return "the other operand has another shape"
    if operation == "truediv" and dtype.kind not in "fc":
        return "dividing integers gives floats"
    other_dtype = numpy.asarray(other.sample).dtype
    # Given an array without axes, NumPy 1 goes by its value, and NumPy 2 by its dtype.
    if not numpy.can_cast(numpy.asarray(other.sample), dtype):
        what = "the other operand is" if is_array(other) else "the scalar counts as"
        return f"{what} {other_dtype}, which does not fit in {dtype}"
    return None
