"""The forms that a write can take: which expression is its target, and what is done to that."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorscope.adapters.base.stored import type_name
from tensorscope.adapters.base.writes import NewResult, NotAWrite, Write
from tensorscope.capture.writes.arithmetic import OPERATORS
from tensorscope.capture.writes.calls import is_free_function, keywords_of, may_write
from tensorscope.capture.writes.extents import extent_of, index_extents
from tensorscope.capture.writes.inputs import calls_in, calls_user_code, inputs_of, name_of
from tensorscope.capture.writes.resolve import Place, Resolver, needs_running
from tensorscope.capture.writes.rules import RULES, parameters_of
from tensorscope.errors import UsageError
from tensorscope.model.writes import Reason, Undecided

SEVERAL_TARGETS = "This writes to several targets. Ask about one at a time."
_COMPUTING = ("add", "sub", "mul", "div", "pow", "abs", "neg", "sqrt", "exp", "log", "clone")


class Form(NamedTuple):
    place: Place
    writes: list[Write]  # several in a chain such as x.mul_(2).add_(1)
    reasons: Sequence[Reason] = ()  # what Python itself adds to the library's
    swaps_items: bool = False  # as a shuffle does


class FormReader:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    def read(self, statement: ast.stmt) -> Form:
        """Raises NotAWrite, or Undecided."""
        match statement:
            case ast.AugAssign(target, op, value):
                return self._into(target, Write("operator", OPERATORS[type(op)]), [value])
            case ast.Assign([ast.Subscript() as target], value):
                parent = self._resolver.place(target.value)
                return self._indexed(parent, target, Write("assign"), [value])
            case ast.Assign([ast.Attribute() as target], value) if self._is_filled(target):
                return self._into(target, Write("assign"), [value])
            case ast.Assign(targets) if any(map(_has_subscript, targets)):
                raise UsageError(SEVERAL_TARGETS)
            case ast.Expr(ast.Call() as call) | ast.Assign(_, ast.Call() as call):
                return self._call(call)
            case ast.Expr(ast.Name() | ast.Attribute() | ast.Subscript() as target):
                return self._into(target, Write("any"), [])
        raise NotAWrite

    def _is_filled(self, attribute: ast.Attribute) -> bool:
        owner = self._resolver.target(attribute.value)
        return owner is not None and owner.setter(attribute.attr) == "writes"

    def _into(self, target: ast.expr, write: Write, operands: list[ast.expr]) -> Form:
        """A last index selects elements of an array, but an array from any other container."""
        if isinstance(target, ast.Subscript):
            parent = self._resolver.place(target.value)
            index = self._resolver.literal(target.slice)
            if parent.target and not parent.target.stores_object_at(index):
                return self._indexed(parent, target, write, operands)
            place = self._resolver.item(parent, target)
            if parent.target and not place.target:
                return self._indexed(parent, target, write, operands)
        else:
            place = self._resolver.place(target)
        form = self._form(place, write, operands)
        # After an in-place operator, Python assigns the result to where it found the target.
        if write.how == "operator" and place.obstacle:
            return form._replace(reasons=[*form.reasons, place.obstacle])
        return form

    def _indexed(
        self, parent: Place, target: ast.Subscript, write: Write, operands: list[ast.expr]
    ) -> Form:
        extents = index_extents(target.slice, self._resolver)
        write = replace(write, index=self._resolver.literal(target.slice), index_extents=extents)
        form = self._form(parent, write, operands)
        return form._replace(reasons=[*form.reasons, *self.further_writes([target.slice])])

    def _form(
        self, place: Place, write: Write, operands: list[ast.expr], options: Sequence[ast.expr] = ()
    ) -> Form:
        resolver, read = self._resolver, [*operands, *options]
        if place.target and RULES.is_foreign(write.function, place.target):
            kind = type_name(type(place.target.value))
            raise Undecided(
                f"`{write.name}` is another library's function, and is given this {kind}"
            )
        has_value = write.how in ("assign", "operator")
        write = replace(
            write,
            value_extent=extent_of(operands[0], resolver) if has_value else None,
            operands=[resolver.operand(node) for node in operands],
            operand_nodes=operands,
            inputs=[each for node in read for each in inputs_of(node, resolver)],
            calls_user_code=calls_user_code(read, resolver),
        )
        return Form(place, [write], self.further_writes(read))

    def further_writes(self, nodes: Sequence[ast.AST]) -> list[Reason]:
        return [
            Reason("unknown", f"`{ast.unparse(call)}` may write too: ask about that by itself")
            for call in calls_in(nodes)
            if may_write(call, self._resolver)
        ]

    def _literals(self, nodes: dict[str, ast.expr]) -> dict[str, object]:
        return {name: self._resolver.literal(node) for name, node in nodes.items()}

    def _call(self, call: ast.Call) -> Form:
        resolver, callee, keywords = self._resolver, call.func, keywords_of(call)
        write = Write(
            "method",
            name_of(callee),
            arguments=tuple(map(resolver.literal, call.args)),
            keywords=self._literals(keywords),
        )
        if not isinstance(callee, ast.Attribute) or is_free_function(callee, resolver):
            return self._function(call, replace(write, how="function"))
        if write.keywords.get("out") is not None:
            if resolver.operand(callee.value) is None:
                raise opaque(callee)
            out = keywords.pop("out")
            write = replace(write, how="function")
            return self._out(out, write, [callee.value, *call.args], keywords)
        owner = callee.value
        if self._is_new(owner):
            place = Place(NewResult(None), (), owner)
            return self._form(place, write, call.args, [*keywords.values()])
        if isinstance(owner, ast.Call) and write.name.endswith("_") and not resolver.target(owner):
            return self._chained(owner, write, call.args, keywords)
        return self._form(resolver.place(owner), write, call.args, [*keywords.values()])

    def _is_new(self, node: ast.expr) -> bool:
        """Whether it computes a new array, for which autograd saves nothing."""
        match node:
            case ast.BinOp(left, _, right):
                parts = [left, right]
            case ast.Call(ast.Attribute(array, name), arguments, []) if name in _COMPUTING:
                parts = [array, *arguments]
            case _:
                return False
        operands = [self._resolver.operand(part) for part in parts]
        return all(
            self._is_new(part) if operand is None else not operand.requires_grad
            for part, operand in zip(parts, operands, strict=True)
        ) and all(each.target.shape() is not None for each in inputs_of(node, self._resolver))

    def _chained(
        self, first: ast.Call, write: Write, operands: list[ast.expr], keywords: dict[str, ast.expr]
    ) -> Form:
        """In x.mul_(2).add_(1), every call writes to what the first does."""
        try:
            before = self._call(first)
            if before.place.target is None:
                raise NotAWrite
            before.place.target.plan(before.writes[-1])
        except NotAWrite:
            raise needs_running(first) from None
        last = self._form(before.place, write, operands, [*keywords.values()])
        earlier = [replace(each, is_followed=True) for each in before.writes]
        chain = [*earlier, replace(last.writes[0], earlier=earlier)]
        return Form(before.place, chain, [*before.reasons, *last.reasons])

    def _function(self, call: ast.Call, write: Write) -> Form:
        function = self._resolver.place(call.func).value
        shuffled = self._resolver.find(call.args[0]) if len(call.args) == 1 else None
        if shuffled and shuffled.target and RULES.swaps_items(function, shuffled.target):
            return Form(shuffled, [Write("any")], swaps_items=True)
        if not RULES.defines(function):
            raise NotAWrite
        write = replace(write, function=function)
        positional, keywords = list(call.args), keywords_of(call)
        # `out` and `inplace` may be given by position, and the first argument by name.
        names = parameters_of(function)
        named = list(zip(names, positional, strict=False))
        if [name for name, _ in named].count("out") > 1:
            raise UsageError(SEVERAL_TARGETS)
        keywords |= {name: node for name, node in named if name in ("out", "inplace")}
        if not positional and names and names[0] in keywords:
            positional = [keywords.pop(names[0])]

        out = keywords.pop("out", None)
        if out is not None and self._resolver.literal(out) is not None:
            return self._out(out, write, [each for each in positional if each is not out], keywords)
        if not positional or not RULES.writes_first_argument(function, self._literals(keywords)):
            raise NotAWrite
        place = self._resolver.place(positional[0])
        return self._form(place, write, positional[1:], [*keywords.values()])

    def _out(
        self, out: ast.expr, write: Write, operands: list[ast.expr], keywords: dict[str, ast.expr]
    ) -> Form:
        if isinstance(out, ast.Tuple):
            if len(out.elts) != 1:
                raise UsageError(SEVERAL_TARGETS)
            out = out.elts[0]
        write = replace(write, is_out=True)
        return self._form(self._resolver.place(out), write, operands, [*keywords.values()])


def opaque(function: ast.expr) -> Undecided:
    return Undecided(f"only running `{ast.unparse(function)}` shows what it writes to")


def _has_subscript(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return any(map(_has_subscript, target.elts))
    return isinstance(target, ast.Subscript)
