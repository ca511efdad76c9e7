"""The shapes of masks and lists, for which no sample stands."""

import ast
from typing import Any

from tensorscope.adapters.base.samples import broadcast_shape, is_scalar
from tensorscope.adapters.base.writes import Extent
from tensorscope.capture.writes.resolve import ELEMENT_TESTS, Resolver
from tensorscope.capture.writes.rules import RULES

_MOST_AXES = 32
_GIVE_ONE_BOOLEAN = (ast.Is, ast.IsNot, ast.In, ast.NotIn)


def extent_of(node: ast.expr, resolver: Resolver) -> Extent | None:
    match node:
        case ast.List([first, *_] as items) | ast.Tuple([first, *_] as items):
            inner = extent_of(first, resolver)
            if inner is None or any(type(item) is ast.Starred for item in items):
                return None
            return Extent((len(items), *inner.shape), is_list=True)
        case ast.UnaryOp(ast.Invert(), operand):
            return extent_of(operand, resolver)
        case ast.Compare(left, [op], [right]) if not isinstance(op, _GIVE_ONE_BOOLEAN):
            return _combined(extent_of(left, resolver), extent_of(right, resolver))
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr(), right):
            return _combined(extent_of(left, resolver), extent_of(right, resolver))
        case ast.Call(ast.Attribute(owner, name) as function, arguments) if name in ELEMENT_TESTS:
            if tested := resolver.target(owner):
                return tested.extent()
            if arguments and RULES.defines(resolver.value(function)):
                tested = resolver.target(arguments[0])
                return tested.extent() if tested else None
    if target := resolver.target(node):
        return target.extent()
    if known := resolver.operand(node):
        return Extent(known.shape)
    return _of_list(resolver.value(node))


def index_extents(index: ast.expr, resolver: Resolver) -> dict[int, Extent]:
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    extents = (extent_of(part, resolver) for part in parts)
    return {position: extent for position, extent in enumerate(extents) if extent}


def _combined(left: Extent | None, right: Extent | None) -> Extent | None:
    if left is None or right is None or left.is_list or right.is_list:
        return None
    shape = broadcast_shape(left.shape, right.shape)
    labels = right.labels if left.labels is None else left.labels
    return None if shape is None else Extent(shape, labels)


def _of_list(value: Any) -> Extent | None:
    """By its first items. If the others differ, no array takes it anyway."""
    shape: list[int] = []
    while (type(value) is list or type(value) is tuple) and value and len(shape) < _MOST_AXES:
        shape.append(len(value))
        value = value[0]
    return Extent(tuple(shape), is_list=True) if shape and is_scalar(value) else None
