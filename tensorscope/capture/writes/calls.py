"""Whether a call within a statement writes to something, besides giving a value."""

from __future__ import annotations

import ast
import inspect
import operator
from typing import Any

from tensorscope.adapters import writes
from tensorscope.adapters.base.stored import imported
from tensorscope.adapters.numpy.writes import is_ufunc
from tensorscope.capture.writes.arithmetic import OPERATORS
from tensorscope.capture.writes.inputs import name_of
from tensorscope.capture.writes.resolve import Resolver
from tensorscope.model.writes import DATA, Marker

_IN_PLACE = [f"i{name.rstrip('_')}" for name in OPERATORS.values()] + ["setitem", "delitem"]
_SPECIAL_METHODS = frozenset(f"__{name}__" for name in _IN_PLACE)
_MUTATORS = frozenset(
    ("fill", "sort", "partition", "put", "resize", "setfield", "byteswap", "copy_from", "update")
)
_SWITCHES = ("inplace", "in_place", "overwrite")
# Where `out` comes among the arguments of NumPy's functions that may have no signature.
_OUT_POSITIONS = {
    **dict.fromkeys(("dot", "concatenate", "random", "standard_normal"), 2),
    **dict.fromkeys(("reduce", "accumulate"), 3),
    "reduceat": 4,
}


def may_write(call: ast.Call, resolver: Resolver) -> bool:
    name, function = name_of(call.func), resolver.value(call.func)
    if name in _SPECIAL_METHODS or any(function is getattr(operator, each) for each in _IN_PLACE):
        return True
    positional: list[ast.expr | None] = [*call.args]
    is_method = isinstance(call.func, ast.Attribute) and not is_free_function(call.func, resolver)
    if isinstance(call.func, ast.Attribute) and is_method:
        if name.endswith("_") and not name.endswith("__"):
            return True
        # torch's methods take `out` only by name, and its `sort` gives a new tensor.
        owner = resolver.target(call.func.value)
        if owner is None or not owner.outranks_numpy:
            if name in _MUTATORS:
                return True
            # An array's method has the parameters of NumPy's function.
            numpy = imported("numpy")
            function = vars(numpy).get(name) if numpy and name in vars(numpy.ndarray) else None
            positional.insert(0, None)
    if writes.is_library_function(function):
        is_unpacked = any(type(each) is ast.Starred for each in call.args)
        if "" in keywords_of(call) or (is_unpacked and _takes_output(function)):
            return True
        names = parameters_of(function)
    else:
        names = []
    nodes = {**dict(zip(names, positional, strict=False)), **keywords_of(call)}
    arguments = {
        key: DATA if node is None else resolver.literal(node) for key, node in nodes.items()
    }
    return (
        type(arguments.get("out")) in (Marker, tuple, list)
        or any(key.startswith(_SWITCHES) and value for key, value in arguments.items())
        or (is_ufunc(function) and len(positional) > function.nin)
        or writes.writes_first_argument(function, arguments)
        or writes.updates_state(function, arguments)
    )


def _takes_output(function: Any) -> bool:
    return is_ufunc(function) or not {"out", "inplace"}.isdisjoint(parameters_of(function))


def is_free_function(function: ast.expr, resolver: Resolver) -> bool:
    """Whether it is a function by name or in a module, and not a method of some array."""
    if not isinstance(function, ast.Attribute):
        return True
    owner = resolver.find(function.value)
    return owner is not None and owner.target is None


def keywords_of(call: ast.Call) -> dict[str, ast.expr]:
    return {each.arg or "": each.value for each in call.keywords}


def parameters_of(function: Any) -> list[str]:
    """The names of a library function's positional parameters, where they are known."""
    if is_ufunc(function):  # it would store its signature, and `nin` says enough
        return []
    try:
        parameters = [*inspect.signature(function).parameters.values()]
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    position = _OUT_POSITIONS.get(getattr(function, "__name__", ""))
    return names if position is None or "out" in names else [*[""] * position, "out"]
