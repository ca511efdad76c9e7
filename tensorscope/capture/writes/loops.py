"""Unroll a loop over parameters, or over any other known targets, into its statements."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensorscope.capture.scope import Scope
from tensorscope.capture.writes.calls import is_opaque, may_write
from tensorscope.capture.writes.forms import opaque
from tensorscope.capture.writes.inputs import calls_in
from tensorscope.capture.writes.iterables import Item, items_of
from tensorscope.capture.writes.lookup import is_literal
from tensorscope.capture.writes.resolve import Chain, Resolver
from tensorscope.errors import UsageError
from tensorscope.model.writes import Undecided

ONE_WRITE = "Give one write, without the block around it."
_MOST_ITEMS = 5000


@dataclass(frozen=True, slots=True)
class Step:
    """One statement, in one round of the loop."""

    statement: ast.stmt
    scope: Scope
    items: dict[str, Item]  # by the loop's variable
    is_certain: bool = True  # false under a condition that only running would decide

    def item_behind(self, chain: Chain, is_trained: bool) -> Item:
        """The one that leads to a target. A parameter needs none, as its model is no victim."""
        item = self.items.get(chain[0][1]) if chain else None
        if is_trained or not chain:
            return item or Item(None)
        if item is None:
            raise UsageError(ONE_WRITE)
        if len(chain) > 1:
            raise Undecided("the loop reaches its targets through other objects: ask about one")
        return item

    def require_harmless(self) -> None:
        """Of a statement that writes to no array. Those after it may use a name that it binds."""
        if not isinstance(self.statement, ast.Expr):
            text = ast.unparse(self.statement)
            raise Undecided(f"only running `{text}` shows what the rest of the loop writes to")


def unrolled(loop: ast.For, scope: Scope) -> Iterator[Step]:
    items = items_of(loop.iter, Resolver(scope))
    if items is None:
        raise Undecided(f"only running `{ast.unparse(loop.iter)}` shows what it gives: name a list")
    if loop.orelse:
        raise UsageError(ONE_WRITE)
    if len(items) > _MOST_ITEMS:
        raise Undecided(f"the loop has more than {_MOST_ITEMS:,} rounds")
    for item in items:
        bound = dict(_bindings(loop.target, item))
        values = {name: each.value for name, each in bound.items()}
        inner = replace(scope, locals={**scope.locals, **values})
        yield from _steps(loop.body, Step(loop, inner, bound))


def _bindings(target: ast.expr, item: Item) -> Iterator[tuple[str, Item]]:
    if isinstance(target, ast.Name) and not item.is_made_up:
        yield target.id, item
        return
    parts = item.value
    if type(parts) is tuple:
        parts = [Item(value, item.origin) for value in parts]
    elif not item.is_made_up:
        parts = None
    if not isinstance(target, ast.Tuple) or parts is None or len(parts) != len(target.elts):
        raise Undecided(f"only running shows what `{ast.unparse(target)}` is")
    for name, part in zip(target.elts, parts, strict=True):
        yield from _bindings(name, part)


def _steps(body: list[ast.stmt], step: Step) -> Iterator[Step]:
    for index, statement in enumerate(body):
        match statement:
            case ast.Continue():
                return
            case ast.Pass():
                pass
            case ast.If(test, then, otherwise):
                holds, rest = _holds(test, Resolver(step.scope)), body[index + 1 :]
                step = replace(step, is_certain=step.is_certain and holds is not None)
                for branch in (
                    [then, otherwise] if holds is None else [then if holds else otherwise]
                ):
                    yield from _steps([*branch, *rest], step)
                return
            case ast.Assign([ast.Name(), *_]):
                replace(step, statement=statement).require_harmless()
            case _:
                yield replace(step, statement=statement)


def _holds(test: ast.expr, resolver: Resolver) -> bool | None:
    match test:
        case ast.UnaryOp(ast.Not(), inner):
            holds = _holds(inner, resolver)
            return None if holds is None else not holds
        case ast.BoolOp(operator, parts):
            decisive, is_known = isinstance(operator, ast.Or), True
            for part in parts:
                if (holds := _holds(part, resolver)) is decisive:
                    return decisive
                is_known &= holds is not None
            return not decisive if is_known else None
        case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
            place = resolver.find(left)
            if place is not None:
                return (place.value is None) == isinstance(op, ast.Is)
        case ast.Compare(left, [op], [right]):
            a, b = resolver.literal(left), resolver.literal(right)
            if type(a) is type(b) is str and isinstance(op, ast.In | ast.NotIn):
                return (a in b) == isinstance(op, ast.In)
            if type(a) is type(b) and type(a) in (int, str) and type(op) in _COMPARISONS:
                return bool(getattr(a, _COMPARISONS[type(op)])(b))
        case _ if is_literal(value := resolver.value(test)):
            return bool(value)
    for call in calls_in([test]):
        is_test = resolver.value(call.func) is isinstance
        if not is_test and (may_write(call, resolver) or is_opaque(call, resolver)):
            raise opaque(call.func)
    return None


_COMPARISONS: dict[type, str] = {
    ast.Eq: "__eq__",
    ast.NotEq: "__ne__",
    ast.Lt: "__lt__",
    ast.LtE: "__le__",
    ast.Gt: "__gt__",
    ast.GtE: "__ge__",
}
