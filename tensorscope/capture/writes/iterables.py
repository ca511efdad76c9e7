"""What iterating over an expression would give, and a call's arguments as libraries see them."""

import ast
import collections
from typing import Any, NamedTuple

from tensorscope.adapters.base.stored import is_instance
from tensorscope.adapters.base.writes import Call
from tensorscope.capture.writes.calls import keywords_of
from tensorscope.capture.writes.inputs import name_of
from tensorscope.capture.writes.resolve import Chain, Resolver
from tensorscope.capture.writes.rules import RULES
from tensorscope.model.writes import DATA

_DICTS = (dict, collections.OrderedDict, collections.defaultdict)


class Item(NamedTuple):
    value: Any  # a list of Items, where the iterable makes up a tuple
    origin: Chain = ()  # to the container that it is taken from
    is_made_up: bool = False
    name: str = ""  # the variable that the statement takes it from


def items_of(node: ast.expr, resolver: Resolver) -> list[Item] | None:
    """None where only running would show."""
    match node:
        case ast.Call(ast.Name() as function, [_, *_] as arguments, keywords):
            combine = resolver.value(function)
            parts = [items_of(each, resolver) for each in arguments]
            known = [part for part in parts if part is not None]
            if len(known) < len(parts) or any(each.arg != "strict" for each in keywords):
                return None
            if combine is zip:
                return [Item([*items], is_made_up=True) for items in zip(*known, strict=False)]
            if combine is enumerate and len(known) == 1:
                return [Item([Item(n), each], is_made_up=True) for n, each in enumerate(known[0])]
            return known[0] if (combine is list or combine is tuple) and len(known) == 1 else None
        case ast.Call(ast.Attribute(owner, "values" | "items" as name), [], []):
            place = resolver.find(owner)
            if place is None or not any(type(place.value) is cls for cls in _DICTS):
                return None
            pairs = [[Item(key), Item(value, place.chain)] for key, value in place.value.items()]
            return [Item(pair, is_made_up=True) if name == "items" else pair[1] for pair in pairs]
        case ast.Call():
            values = RULES.items_of(call_of(node, resolver))
            return None if values is None else [Item(value) for value in values]
        case ast.List(items) | ast.Tuple(items):
            values = [_given(item, resolver) for item in items]
            named = zip(values, (getattr(item, "id", "") for item in items), strict=True)
            found = [Item(value, name=name) for value, name in named]
            return None if any(value is DATA for value in values) else found
    place = resolver.find(node)
    if place is None or (type(place.value) is not list and type(place.value) is not tuple):
        return None
    return [Item(value, place.chain) for value in place.value]


def call_of(call: ast.Call, resolver: Resolver) -> Call:
    owner = resolver.value(call.func.value) if isinstance(call.func, ast.Attribute) else None
    is_unpacked = any(is_instance(each, ast.Starred) for each in call.args)
    arguments = () if is_unpacked else tuple(_given(each, resolver) for each in call.args)
    keywords = {name: _given(node, resolver) for name, node in keywords_of(call).items()}
    if is_unpacked or "" in keywords:
        keywords[""] = DATA
    return Call(resolver.value(call.func), owner, name_of(call.func), arguments, keywords)


def _given(node: ast.expr, resolver: Resolver) -> Any:
    items = items_of(node, resolver)
    if items is not None:
        return [DATA if item.is_made_up else item.value for item in items]
    place = resolver.find(node)
    if place is not None and place.stored is node:
        return place.chain[-1][0]
    return resolver.literal(node) if isinstance(node, ast.Constant | ast.UnaryOp) else DATA
