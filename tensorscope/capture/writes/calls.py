"""Whether a call within a statement writes to something, besides giving a value."""

import ast
import builtins
import math
import operator
import types

from tensorscope.adapters.base.stored import base_classes, own_members
from tensorscope.adapters.registry import loaded_libraries
from tensorscope.capture.writes.arithmetic import OPERATORS
from tensorscope.capture.writes.inputs import name_of
from tensorscope.capture.writes.resolve import Resolver
from tensorscope.capture.writes.rules import RULES, parameters_of
from tensorscope.model.writes import DATA, Marker

_IN_PLACE = [f"i{name.rstrip('_')}" for name in OPERATORS.values()] + ["setitem", "delitem"]
_SPECIAL_METHODS = frozenset(f"__{name}__" for name in _IN_PLACE)
_SWITCHES = ("inplace", "in_place", "overwrite")
_RUN_CODE = ("exec", "eval", "next", "setattr")
_PLAIN_CLASSES = (int, float, bool, str, list, tuple, dict, set, range)
_module_of = vars(type)["__module__"].__get__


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


def is_opaque(call: ast.Call, resolver: Resolver) -> bool:
    """Whether it runs code that could write to anything, and that no adapter vouches for."""
    given = [*call.args, *keywords_of(call).values()]
    if any(type(each) is ast.Lambda or _is_python(resolver.value(each)) for each in given):
        return True
    if isinstance(call.func, ast.Attribute) and not is_free_function(call.func, resolver):
        owner = resolver.target(call.func.value)
        return owner is None or not _is_librarys_method(type(owner.value), call.func.attr)
    function = resolver.value(call.func)
    if type(function) is types.BuiltinFunctionType:
        home = function.__self__
        if home is builtins:
            return function.__name__ in _RUN_CODE
        if home is math or any(type(home) is cls for cls in _PLAIN_CLASSES):
            return False
    return not (RULES.defines(function) or any(function is cls for cls in _PLAIN_CLASSES))


def _is_python(function: object) -> bool:
    is_code = type(function) is types.FunctionType or type(function) is types.MethodType
    return is_code and not RULES.defines(function)


def _is_librarys_method(cls: type, name: str) -> bool:
    packages = {library.package for library in loaded_libraries()} | {"builtins", "jaxlib"}
    home = next((base for base in base_classes(cls) if name in own_members(base)), object)
    return _module_of(home).partition(".")[0] in packages


def is_free_function(function: ast.expr, resolver: Resolver) -> bool:
    """Whether it is a function by name or in a module, and not a method of some array."""
    if not isinstance(function, ast.Attribute):
        return True
    owner = resolver.find(function.value)
    return owner is not None and owner.target is None


def keywords_of(call: ast.Call) -> dict[str, ast.expr]:
    return {each.arg or "": each.value for each in call.keywords}
