"""Whether a call within a statement writes to something, besides giving a value."""

import ast
import operator

from tensorscope.capture.writes.arithmetic import OPERATORS
from tensorscope.capture.writes.inputs import name_of
from tensorscope.capture.writes.resolve import Resolver
from tensorscope.capture.writes.rules import RULES, parameters_of
from tensorscope.model.writes import DATA, Marker

_IN_PLACE = [f"i{name.rstrip('_')}" for name in OPERATORS.values()] + ["setitem", "delitem"]
_SPECIAL_METHODS = frozenset(f"__{name}__" for name in _IN_PLACE)
_SWITCHES = ("inplace", "in_place", "overwrite")


def may_write(call: ast.Call, resolver: Resolver) -> bool:
    name, function = name_of(call.func), resolver.value(call.func)
    if name in _SPECIAL_METHODS or any(function is getattr(operator, each) for each in _IN_PLACE):
        return True
    positional: list[ast.expr | None] = [*call.args]
    if isinstance(call.func, ast.Attribute) and not is_free_function(call.func, resolver):
        owner = resolver.target(call.func.value)
        if RULES.is_mutator(name, owner):
            return True
        if (equivalent := RULES.function_for(name, owner)) is not None:
            function, positional = equivalent, [None, *positional]
    names = []
    if RULES.defines(function):
        names = parameters_of(function)
        is_unpacked = any(type(each) is ast.Starred for each in call.args)
        if "" in keywords_of(call) or (is_unpacked and not {"out", "inplace"}.isdisjoint(names)):
            return True
    nodes = [*zip(names, positional, strict=False), *keywords_of(call).items()]
    given = [(key, DATA if node is None else resolver.literal(node)) for key, node in nodes]
    return (
        any(key == "out" and type(value) in (Marker, tuple, list) for key, value in given)
        or any(key.startswith(_SWITCHES) and value for key, value in given)
        or RULES.writes_first_argument(function, dict(given))
        or RULES.updates_state(function, dict(given))
    )


def is_free_function(function: ast.expr, resolver: Resolver) -> bool:
    """Whether it is a function by name or in a module, and not a method of some array."""
    if not isinstance(function, ast.Attribute):
        return True
    owner = resolver.find(function.value)
    return owner is not None and owner.target is None


def keywords_of(call: ast.Call) -> dict[str, ast.expr]:
    return {each.arg or "": each.value for each in call.keywords}
