"""Read an attribute or item that Python would find without running anyone's code."""

import collections
import contextlib
import operator
import types
from collections.abc import Iterable
from functools import partial
from itertools import repeat
from typing import Any

from tensorscope.adapters.base.samples import is_scalar
from tensorscope.adapters.base.stored import (
    class_attribute,
    is_instance,
    stored_attributes,
    type_name,
)
from tensorscope.capture.writes.rules import RULES
from tensorscope.errors import UsageError
from tensorscope.model.writes import Reason, Undecided

_CONTAINERS: tuple[Any, ...] = (list, tuple, collections.deque, dict)
_TUPLE_FIELD = type(vars(Reason)["text"])
_NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_MISSING = object()
_in_class = partial(class_attribute, default=_MISSING)
LONGEST_LITERAL = 1000


def needs_code(expression: str) -> Undecided:
    return Undecided(f"`{expression}` takes code to find: give it a name first")


def _has(value: object, name: str) -> bool:
    return _in_class(type(value), name) is not _MISSING


def stored_attribute(owner: Any, name: str, expression: str) -> object:
    if type(_in_class(type(owner), "__getattribute__")) is not types.WrapperDescriptorType:
        raise needs_code(expression)
    shared = _in_class(type(owner), name)
    if type(shared) is types.MemberDescriptorType or type(shared) is _TUPLE_FIELD:
        try:
            return shared.__get__(owner)
        except AttributeError:
            raise UsageError(f"`{expression}` is not set.") from None
    if _has(shared, "__set__"):
        raise needs_code(expression)
    if is_instance(owner, type):
        shared = _in_class(owner, name)
    elif dict.__contains__(stored_attributes(owner), name):
        return stored_attributes(owner)[name]
    elif _is_method(shared):
        return shared.__get__(owner)
    if _has(shared, "__get__"):
        raise needs_code(expression)
    if shared is not _MISSING:
        return shared
    try:
        return (RULES.members_of(owner, False) or {})[name]
    except LookupError:
        if _has(owner, "__getattr__") or is_instance(owner, types.ModuleType):
            raise needs_code(expression) from None
        raise UsageError(f"{type_name(type(owner))} objects have no attribute {name!r}.") from None


def _is_method(value: object) -> bool:
    """Binding one of these runs no Python code."""
    is_cython = type_name(type(value)) == "cython_function_or_method"
    return is_cython or any(type(value) is cls for cls in (types.FunctionType, *_NATIVE_METHODS))


def stored_item(owner: Any, key: object, expression: str, plain: set[int]) -> object:
    """`key` is literal data, or an object that a dict may have as a key by identity.

    `plain` gathers the ids of dicts whose keys compare natively, so that each is searched once.
    """
    get = _in_class(type(owner), "__getitem__")
    base = next((cls for cls in _CONTAINERS if get is vars(cls)["__getitem__"]), None)
    value: object = _MISSING
    if base is dict and not is_literal(key):
        found = [item for each, item in dict.items(owner) if each is key]
        if not found:
            raise needs_code(expression)
        return found[0]
    if base is dict:
        value = _entry(owner, key, expression, plain)
    elif type(key) is not int and type(key) is not str:
        raise needs_code(expression)
    elif base is None:
        try:
            return (RULES.members_of(owner, True) or {})[key]
        except LookupError:
            raise needs_code(expression) from None
    elif type(key) is int and -base.__len__(owner) <= key < base.__len__(owner):
        value = base.__getitem__(owner, key)
    if value is _MISSING:
        raise UsageError(f"There is no item `{expression}`.")
    return value


def _entry(table: dict[Any, object], key: object, expression: str, plain: set[int]) -> object:
    """A look-up compares the key with stored ones, whose `__eq__` may be the user's."""
    is_plain = id(table) in plain or all(map(_compares_natively, _key_types(table)))
    if is_plain:
        plain.add(id(table))
    else:
        table = {
            each: item
            for each, item in dict.items(table)
            if is_literal(each) and type(each) is not slice
        }
    value = _MISSING
    with contextlib.suppress(TypeError):  # the key is not hashable
        value = dict.get(table, key, _MISSING)  # this calls no subclass's __missing__
    if value is _MISSING and not is_plain:
        raise needs_code(expression)
    return value


def _key_types(table: dict[Any, object]) -> Iterable[type]:
    """They are told apart by identity, as a metaclass may have its own `__eq__` too."""
    keys = dict.keys(table)
    first = type(next(iter(keys), ""))
    if all(map(operator.is_, map(type, keys), repeat(first))):
        return [first]
    return dict(zip(map(id, map(type, keys)), map(type, keys), strict=True)).values()


def _compares_natively(cls: type) -> bool:
    compare = _in_class(cls, "__eq__")
    return any(compare is vars(base)["__eq__"] for base in (str, int, float, bytes, object))


def is_literal(value: Any, depth: int = 2) -> bool:
    """Built-in data, which hashes and compares without running the user's code."""
    if type(value) is slice:
        return all(is_scalar(bound) for bound in (value.start, value.stop, value.step))
    if depth and (type(value) is tuple or type(value) is list):
        return len(value) <= LONGEST_LITERAL and all(is_literal(item, depth - 1) for item in value)
    return value is ... or is_scalar(value)


def obstacle_to_assigning(owner: Any, key: object, *, is_item: bool) -> Reason | None:
    """Why storing back what was read from here would not simply work."""
    cls, method = type(owner), "__setitem__" if is_item else "__setattr__"
    if is_item:
        is_frozen = _in_class(cls, method) is _MISSING
    else:
        options = _in_class(cls, "__dataclass_params__")
        is_frozen = type(_in_class(cls, str(key))) is _TUPLE_FIELD or (
            options is not _MISSING and options.frozen
        )
    if is_frozen:
        return read_only(f"{'an item' if is_item else 'a field'} of a {type_name(cls)}")
    if any(type(_in_class(cls, method)) is native for native in _NATIVE_METHODS):
        return None
    if RULES.is_setter(class_attribute(cls, method)):
        return None
    return Reason("unknown", f"{type_name(cls)} has its own `{method}`, which would run too")


def read_only(what: str) -> Reason:
    text = f"{what} cannot be assigned, and Python raises only after it has written"
    return Reason("forbidden", text)
