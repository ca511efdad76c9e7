"""Evaluate as much of an expression as needs no call and none of the user's code."""

import ast
import contextlib
import operator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tensorscope.adapters.base.samples import is_scalar
from tensorscope.adapters.base.stored import is_instance
from tensorscope.adapters.base.writes import Operand, Target
from tensorscope.capture.scope import Scope, look_up
from tensorscope.capture.writes import lookup
from tensorscope.capture.writes.arithmetic import OPERATORS, REDUCTIONS, combine, reduce
from tensorscope.capture.writes.rules import RULES
from tensorscope.errors import UsageError
from tensorscope.model.writes import DATA, MASK, Marker, Reason, Undecided

Chain = tuple[tuple[object, str], ...]
# These give one boolean for each element.
ELEMENT_TESTS = (
    *("isna", "isnull", "notna", "notnull", "isin", "between"),
    *("isnan", "isinf", "isfinite"),
)
_PREDICATES = (*ELEMENT_TESTS, "duplicated")
_STRING_PREDICATES = ("contains", "startswith", "endswith")


@dataclass(frozen=True, slots=True)
class Place:
    """An expression's value, and the stored objects on the way to it, each with its step."""

    value: Any  # a Target, if it is an array or table
    chain: Chain
    stored: ast.expr  # the part of the expression that leads to the chain's last object
    # What stands in the way of assigning to `stored`, and to the whole expression.
    stored_obstacle: Reason | None = None
    obstacle: Reason | None = None

    @property
    def target(self) -> Target | None:
        return self.value if is_instance(self.value, Target) else None


class Resolver:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._plain_dicts: set[int] = set()

    def place(self, node: ast.expr) -> Place:
        """Raises Undecided where only running code could tell, UsageError if nothing is there."""
        match node:
            case ast.Name(name):
                return _stored(look_up(name, self._scope), name, (), node, None)
            case ast.Attribute(parent):
                return self._attribute(self.place(parent), node)
            case ast.Subscript(parent):
                return self.item(self.place(parent), node)
            case ast.Call(ast.Attribute(owner, name), arguments, keywords):
                found = self.place(owner)
                with contextlib.suppress(LookupError):
                    if found.target is not None:
                        options = {each.arg or "": self.literal(each.value) for each in keywords}
                        view = found.target.call_with(name, self._unpacked(arguments), options)
                        return _derived(found, view, "", node, None)
        raise needs_running(node)

    def _unpacked(self, arguments: list[ast.expr]) -> tuple[object, ...]:
        values: list[object] = []
        for node in arguments:
            is_starred = isinstance(node, ast.Starred)
            value = self.literal(node.value if isinstance(node, ast.Starred) else node)
            if is_starred and type(value) not in (tuple, list):
                raise LookupError(node)
            values += value if is_starred else [value]
        return tuple(values)

    def measure(self, node: ast.expr) -> Any:
        """What an expression such as `x.size(0)` or `x.shape[1:]` gives, or None for any other."""
        match node:
            case ast.Attribute(array, "shape") | ast.Call(ast.Attribute(array, "size"), [], []):
                return self._shape_of(array)
            case ast.Subscript(sizes, index) if type(shape := self.measure(sizes)) is tuple:
                return _part_of(shape, self.literal(index))
            case ast.Call(ast.Attribute(array, "size"), [axis], []):
                return _part_of(self._shape_of(array), self.literal(axis))
            case ast.Call(ast.Name() as function, [array], []) if self.value(function) is len:
                return _part_of(self._shape_of(array), 0)
            case ast.Attribute(array, "ndim") | ast.Call(ast.Attribute(array, "dim"), [], []):
                return None if (shape := self._shape_of(array)) is None else len(shape)
        return None

    def _shape_of(self, node: ast.expr) -> tuple[int, ...] | None:
        target = self.target(node)
        return None if target is None else target.shape()

    def _attribute(self, parent: Place, node: ast.Attribute) -> Place:
        owner, name = parent.value, node.attr
        if target := parent.target:
            obstacle = None if target.setter(name) else lookup.read_only(f"`.{name}`")
            try:
                return _derived(parent, target.attribute(name), f".{name}", node, obstacle)
            except LookupError:
                owner = target.value
        if part := RULES.part_of(owner, name):
            return _derived(parent, part, f".{name}", node, None)
        value = lookup.stored_attribute(owner, name, ast.unparse(node))
        obstacle = lookup.obstacle_to_assigning(owner, name, is_item=False)
        return _stored(value, f".{name}", parent.chain, node, obstacle)

    def item(self, parent: Place, node: ast.Subscript) -> Place:
        key, text = self.literal(node.slice), ast.unparse(node)
        step = f"[{key!r}]"
        if target := parent.target:
            try:
                return _derived(parent, target.item(key), step, node, None)
            except LookupError:
                raise lookup.needs_code(text) from None
        if type(key) is Marker:  # such as a parameter, in an optimizer's state
            place = self.find(node.slice)
            key = place.chain[-1][0] if place and place.stored is node.slice else key
        value = lookup.stored_item(parent.value, key, text, self._plain_dicts)
        obstacle = lookup.obstacle_to_assigning(parent.value, key, is_item=True)
        return _stored(value, step, parent.chain, node, obstacle)

    def find(self, node: ast.expr) -> Place | None:
        try:
            return self.place(node)
        except (Undecided, UsageError):
            return None

    def name_of(self, module: object) -> str | None:
        """The name under which a module has been imported."""
        names = {**dict(dict.items(self._scope.globals)), **self._scope.locals}
        return next((name for name, value in names.items() if value is module), None)

    def value(self, node: ast.expr) -> Any:
        place = self.find(node)
        return DATA if place is None else place.value

    def target(self, node: ast.expr) -> Target | None:
        place = self.find(node)
        return None if place is None else place.target

    def literal(self, node: ast.expr | None) -> Any:
        """Built-in data, with names resolved. MASK or DATA stands for whatever else."""
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Tuple(items) if not any(type(item) is ast.Starred for item in items):
                return tuple(map(self.literal, items))
            case ast.List(items):
                values = [self.literal(item) for item in items]
                return DATA if any(type(value) is Marker for value in values) else values
            case ast.Slice(lower, upper, step):
                bounds = [self.literal(bound) for bound in (lower, upper, step)]
                return DATA if any(type(bound) is Marker for bound in bounds) else slice(*bounds)
            case ast.Dict(keys, items) if all(type(key) is ast.Constant for key in keys):
                return dict(zip(map(self.literal, keys), map(self.literal, items), strict=True))
        if (measured := self.measure(node)) is not None:
            return measured
        operand = self.operand(node)
        if operand is not None and operand.is_exact:
            is_integer = type(operand.sample) is not bool and hasattr(operand.sample, "__index__")
            return operator.index(operand.sample) if is_integer else operand.sample
        value = self.value(node)
        if lookup.is_literal(value):
            return value
        if type(value) is dict and lookup.is_literal(
            list(islice(value, lookup.LONGEST_LITERAL + 1))
        ):
            return {key: each if lookup.is_literal(each) else DATA for key, each in value.items()}
        return MASK if self._is_mask(node) else DATA

    def _is_mask(self, node: ast.expr) -> bool:
        match node:
            case ast.Compare():
                return True
            case ast.UnaryOp(ast.Invert(), inner):
                return self._is_mask(inner)
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right):
                return self._is_mask(left) and self._is_mask(right)
            case ast.Call(ast.Attribute(ast.Attribute(_, "str"), name)):
                return name in _STRING_PREDICATES
            case ast.Call(ast.Attribute(_, name)) if name in _PREDICATES:
                return True
        target = self.target(node)
        return target is not None and target.is_mask()

    def operand(self, node: ast.expr) -> Operand | None:
        """The type and shape of a value, or None if they cannot be had."""
        match node:
            case ast.Constant(value):
                return Operand(value, is_exact=True) if is_scalar(value) else None
            case ast.UnaryOp(ast.USub(), inner):
                return combine("neg", self.operand(inner))
            case ast.BinOp(left, op, right):
                return combine(OPERATORS[type(op)], self.operand(left), self.operand(right))
            case ast.Call(ast.Attribute(array, name), arguments, keywords) if name in REDUCTIONS:
                options = {each.arg or "": self.literal(each.value) for each in keywords}
                return reduce(name, self.operand(array), [*map(self.literal, arguments)], options)
        if type(measured := self.measure(node)) is int:
            return Operand(measured, is_exact=True)
        place = self.find(node)
        if place is not None and place.target is not None:
            return place.target.operand()
        return Operand(place.value, is_exact=True) if place and is_scalar(place.value) else None


def _part_of(shape: tuple[int, ...] | None, index: Any) -> Any:
    with contextlib.suppress(IndexError, TypeError, ValueError):
        return shape[index] if shape is not None and type(index) in (int, slice) else None
    return None


def needs_running(node: ast.expr) -> Undecided:
    return Undecided(f"`{ast.unparse(node)}` would have to be run: give its result a name first")


def _stored(
    value: object, step: str, chain: Chain, node: ast.expr, obstacle: Reason | None
) -> Place:
    target = RULES.target_for(value)
    chain = (*chain, (value, step))
    return Place(value if target is None else target, chain, node, obstacle, obstacle)


def _derived(
    parent: Place, value: Any, step: str, node: ast.expr, obstacle: Reason | None
) -> Place:
    if is_instance(value, Target):
        return Place(value, parent.chain, parent.stored, parent.stored_obstacle, obstacle)
    return _stored(value, step, parent.chain, node, obstacle)
