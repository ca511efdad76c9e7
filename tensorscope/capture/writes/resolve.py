"""Evaluate as much of an expression as needs no call and none of the user's code."""

from __future__ import annotations

import ast
import collections
import operator
import types
import warnings
from dataclasses import dataclass
from typing import Any

from tensorscope.adapters import writes
from tensorscope.adapters.stored import base_classes, is_instance, stored_attributes, type_name
from tensorscope.adapters.writes.numpy import is_scalar
from tensorscope.adapters.writes.protocol import Operand, Target, broadcast_shape
from tensorscope.capture.scope import Scope, look_up
from tensorscope.errors import UsageError
from tensorscope.model.writes import DATA, Undecided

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
# The others could take any time on large integers.
_QUICK = ("add", "sub", "mul", "truediv", "floordiv", "mod")
_CONTAINERS: tuple[Any, ...] = (list, tuple, collections.deque, dict)
_FIELD_DESCRIPTORS = (types.MemberDescriptorType, type(vars(Operand)["sample"]))
_MISSING = object()


@dataclass(frozen=True, slots=True)
class Place:
    """An expression's value, and the stored objects on the way to it, each with its step."""

    value: Any  # a Target, if it is an array or table
    chain: tuple[tuple[object, str], ...]
    stored: ast.expr  # the part of the expression that leads to the chain's last object


class Resolver:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def place(self, node: ast.expr) -> Place:
        """Raises Undecided where only running code could tell, UsageError if nothing is there."""
        match node:
            case ast.Name(name):
                return _stored(look_up(name, self._scope), name, (), node)
            case ast.Attribute(parent, name):
                return self.attribute(self.place(parent), name, node)
            case ast.Subscript(parent, index):
                return self.item(self.place(parent), self.literal(index), node)
        raise Undecided(f"`{ast.unparse(node)}` would have to be run: give its result a name first")

    def attribute(self, parent: Place, name: str, node: ast.expr) -> Place:
        owner = parent.value
        if is_target(owner):
            try:
                return _derived(parent, owner.attribute(name), f".{name}", node)
            except LookupError:
                owner = owner.value
        return _stored(_stored_attribute(owner, name, node), f".{name}", parent.chain, node)

    def item(self, parent: Place, index: object, node: ast.expr) -> Place:
        owner, step = parent.value, f"[{index!r}]"
        try:
            if is_target(owner):
                return _derived(parent, owner.item(index), step, node)
            if not is_instance(owner, dict) and type(index) is not int and type(index) is not str:
                raise LookupError
            for base in _CONTAINERS:
                if (
                    is_instance(owner, base)
                    and _class_attribute(owner, "__getitem__") is vars(base)["__getitem__"]
                ):
                    return _stored(_stored_item(base, owner, index, node), step, parent.chain, node)
            return _stored(writes.member_of(owner, index, is_item=True), step, parent.chain, node)
        except LookupError:
            raise Undecided(
                f"`{ast.unparse(node)}` takes code to find: give it a name first"
            ) from None

    def literal(self, node: ast.expr | None) -> Any:
        """Built-in data, with names resolved. DATA stands for whatever else."""
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Tuple(items) | ast.List(items):
                values = [self.literal(item) for item in items]
                if any(value is DATA for value in values):
                    return (
                        DATA
                        if type(node) is ast.List or any(map(_is_starred, items))
                        else tuple(values)
                    )
                return values if type(node) is ast.List else tuple(values)
            case ast.Slice(lower, upper, step):
                bounds = [self.literal(bound) for bound in (lower, upper, step)]
                return DATA if any(bound is DATA for bound in bounds) else slice(*bounds)
            case ast.Dict(keys, values) if all(type(key) is ast.Constant for key in keys):
                return {
                    self.literal(key): self.literal(value)
                    for key, value in zip(keys, values, strict=True)
                }
        operand = self.operand(node)
        if operand is not None and is_scalar(operand.sample):
            is_integer = type(operand.sample) is not bool and hasattr(operand.sample, "__index__")
            return operator.index(operand.sample) if is_integer else operand.sample
        value = self.value(node)
        return value if _is_index(value) else DATA

    def value(self, node: ast.expr) -> Any:
        try:
            return self.place(node).value
        except (Undecided, UsageError):
            return DATA

    def operand(self, node: ast.expr) -> Operand | None:
        """The type and shape of a value, or None if they cannot be had."""
        match node:
            case ast.Constant(value):
                return Operand(value) if is_scalar(value) else None
            case ast.UnaryOp(ast.USub(), inner):
                return _combine("mul", self.operand(inner), Operand(-1))
            case ast.BinOp(left, op, right):
                return _combine(OPERATORS[type(op)], self.operand(left), self.operand(right))
        value = self.value(node)
        if is_target(value):
            return value.operand()  # type: ignore[no-any-return]
        return Operand(value) if is_scalar(value) else None


def is_target(value: object) -> bool:
    return is_instance(value, Target)


def _is_starred(node: ast.expr) -> bool:
    return type(node) is ast.Starred


def _is_index(value: Any, depth: int = 2) -> bool:
    if type(value) is slice:
        return all(is_scalar(bound) for bound in (value.start, value.stop, value.step))
    if depth and (type(value) is tuple or type(value) is list):
        return len(value) <= 1000 and all(_is_index(item, depth - 1) for item in value)
    return value is ... or is_scalar(value)


def _combine(name: str, left: Operand | None, right: Operand | None) -> Operand | None:
    if left is None or right is None or name not in _QUICK:
        return None
    if any(type(each.sample) in (str, bytes) for each in (left, right)):
        return None
    shape = broadcast_shape(left.shape, right.shape)
    if shape is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore"), writes.unobserved():
            sample = getattr(operator, name)(left.sample, right.sample)
    except Exception:
        return None
    return Operand(sample, shape, left.requires_grad or right.requires_grad)


def _stored(
    value: object, step: str, chain: tuple[tuple[object, str], ...], node: ast.expr
) -> Place:
    target = writes.target_for(value)
    return Place(value if target is None else target, (*chain, (value, step)), node)


def _derived(parent: Place, value: object, step: str, node: ast.expr) -> Place:
    if is_target(value):
        return Place(value, parent.chain, parent.stored)
    return _stored(value, step, parent.chain, node)


def _class_attribute(owner: object, name: str) -> Any:
    return _attribute_of_class(type(owner), name)


def _attribute_of_class(cls: type, name: str) -> Any:
    tables = (vars(type)["__dict__"].__get__(base) for base in base_classes(cls))
    return next((table[name] for table in tables if name in table), _MISSING)


def _stored_attribute(owner: Any, name: str, node: ast.expr) -> object:
    needs_code = Undecided(f"`{ast.unparse(node)}` takes code to find: give it a name first")
    if type(_class_attribute(owner, "__getattribute__")) is not types.WrapperDescriptorType:
        raise needs_code
    shared = _class_attribute(owner, name)
    if any(type(shared) is descriptor for descriptor in _FIELD_DESCRIPTORS):
        try:
            return shared.__get__(owner)
        except AttributeError:
            raise UsageError(f"`{ast.unparse(node)}` is not set.") from None
    if _class_attribute(shared, "__set__") is not _MISSING:
        raise needs_code
    if is_instance(owner, type):
        shared = _attribute_of_class(owner, name)
    elif dict.__contains__(stored_attributes(owner), name):
        return stored_attributes(owner)[name]
    if shared is not _MISSING:
        if _class_attribute(shared, "__get__") is not _MISSING:
            raise needs_code
        return shared
    try:
        return writes.member_of(owner, name, is_item=False)
    except LookupError:
        if _class_attribute(owner, "__getattr__") is not _MISSING or is_instance(
            owner, types.ModuleType
        ):
            raise needs_code from None
        raise UsageError(f"{type_name(type(owner))} objects have no attribute {name!r}.") from None


def _stored_item(base: Any, owner: Any, index: object, node: ast.expr) -> object:
    if not _is_index(index):
        raise LookupError
    try:
        # dict.__getitem__ would call a subclass's __missing__.
        value = dict.get(owner, index, _MISSING) if base is dict else base.__getitem__(owner, index)
    except (IndexError, TypeError):
        value = _MISSING
    if value is _MISSING:
        raise UsageError(f"There is no item `{ast.unparse(node)}`.")
    return value
