"""Whether the right side of `x = x + y` may be a view of x, where nothing else refers to x.

`x += y` would then save nothing in NumPy, which makes a temporary, and torch may refuse it.
"""

import ast

from tensorscope.adapters.numpy import elision
from tensorscope.capture.writes.arithmetic import REDUCTIONS
from tensorscope.capture.writes.resolve import Resolver

_GIVE_NEW_ARRAYS = (
    *REDUCTIONS,
    *("nanmean", "nanstd", "nanmax", "nanmin", "amax", "amin", "median", "norm", "ptp"),
    *("abs", "sqrt", "exp", "log", "sigmoid", "tanh", "copy", "clone", "item"),
)


def may_overlap(statement: ast.stmt, name: str, resolver: Resolver) -> bool:
    match statement:
        # In `x *= x`, each element meets only itself.
        case ast.Assign(_, ast.BinOp(_, _, right)) if not isinstance(right, ast.Name):
            return _may_view(right, name, resolver)
    return False


def _may_view(node: ast.expr, name: str, resolver: Resolver) -> bool:
    match node:
        case ast.BinOp() | ast.Compare() | ast.UnaryOp(ast.USub() | ast.Invert()):
            return False
        case ast.Attribute(_, "shape" | "size" | "ndim"):
            return False
        case ast.Attribute(parent) | ast.Subscript(parent):
            target = resolver.target(node)
            is_scalar = target is not None and target.is_element
            return not is_scalar and _may_view(parent, name, resolver)
        case ast.Call(_, _, keywords) if any(each.arg in ("out", None) for each in keywords):
            pass
        case ast.Call(ast.Attribute(_, method)) if method in _GIVE_NEW_ARRAYS:
            return False
        case ast.Call(function, arguments, keywords):
            callee = resolver.value(function)
            if callee is len or (elision.is_elementwise(callee) and len(arguments) == callee.nin):
                return False
            parts = [function, *arguments, *(each.value for each in keywords)]
            return any(_may_view(part, name, resolver) for part in parts)
    return any(isinstance(each, ast.Name) and each.id == name for each in ast.walk(node))
