"""Understand a statement as one write to one target, and ask the target's library about it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace

from tensorscope.adapters import writes
from tensorscope.adapters.stored import is_instance, type_name
from tensorscope.adapters.writes.protocol import NotAWrite, Plan, Target, Write
from tensorscope.capture.scope import Scope, parse, quoted
from tensorscope.capture.writes.resolve import OPERATORS, Place, Resolver, is_target
from tensorscope.errors import UsageError
from tensorscope.model.writes import DATA, Undecided, Verdict

LONGEST_STATEMENT = 10_000
_NOT_ARRAYS = (int, float, complex, str, bytes, list, tuple, dict, set, type(None))


@dataclass(frozen=True, slots=True)
class Statement:
    plan: Plan
    chain: tuple[tuple[object, str], ...] = ()
    fixes: dict[Verdict, str] = field(default_factory=dict)


def understand(source: str, scope: Scope) -> Statement:
    if type(source) is not str:
        raise UsageError('Give the statement as a string, such as "x += 1".')
    if len(source) > LONGEST_STATEMENT:
        raise UsageError(f"The statement is longer than {LONGEST_STATEMENT:,} characters.")
    body = parse(source, "exec").body
    if len(body) != 1:
        raise UsageError("Give one statement, such as `x += 1`.")
    try:
        place, write = _Reader(Resolver(scope)).read(body[0])
        to_local = len(place.chain) == 1 and place.chain[0][1] in scope.locals
        plan = _target_of(place).plan(replace(write, to_local=to_local))
    except NotAWrite:
        raise UsageError(f"{quoted(source)} is not an in-place write to an array.") from None
    except Undecided as undecided:
        return Statement(Plan(reasons=[undecided.reason]))
    except RecursionError:
        raise UsageError("The statement is nested too deeply.") from None
    return Statement(plan, place.chain, _fixes(body[0], place, write, plan))


def _target_of(place: Place) -> Target:
    if is_target(place.value):
        return place.value  # type: ignore[no-any-return]
    if any(is_instance(place.value, cls) for cls in _NOT_ARRAYS):
        raise NotAWrite
    raise Undecided(f"writes to {type_name(type(place.value))} objects are not understood")


class _Reader:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    def read(self, statement: ast.stmt) -> tuple[Place, Write]:
        operand = self._resolver.operand
        match statement:
            case ast.AugAssign(target, op, value):
                return self._into(
                    target, Write("operator", OPERATORS[type(op)], operands=[operand(value)])
                )
            case ast.Assign([ast.Subscript(parent, index)], value):
                write = Write(
                    "assign", index=self._resolver.literal(index), operands=[operand(value)]
                )
                return self._resolver.place(parent), write
            case ast.Expr(ast.Call() as call) | ast.Assign([ast.Name()], ast.Call() as call):
                return self._call(call)
            case ast.Expr(ast.Name() | ast.Attribute() | ast.Subscript() as target):
                return self._into(target, Write("any"))
        raise NotAWrite

    def _into(self, target: ast.expr, write: Write) -> tuple[Place, Write]:
        """A last index selects elements of an array, but an array from any other container."""
        if not isinstance(target, ast.Subscript):
            return self._resolver.place(target), write
        parent, index = self._resolver.place(target.value), self._resolver.literal(target.slice)
        if is_target(parent.value):
            return parent, replace(write, index=index)
        place = self._resolver.item(parent, index, target)
        if write.how == "operator" and is_instance(parent.value, tuple) and is_target(place.value):
            text = "a tuple's item cannot be assigned, and Python raises only after it has written"
            raise Undecided(text, "forbidden")
        return place, write

    def _call(self, call: ast.Call) -> tuple[Place, Write]:
        resolver, function = self._resolver, call.func
        name = function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")
        keywords = {each.arg or "": each.value for each in call.keywords}
        write = Write(
            "function",
            name,
            operands=[resolver.operand(argument) for argument in call.args],
            arguments=tuple(map(resolver.literal, call.args)),
            keywords={key: resolver.literal(value) for key, value in keywords.items()},
        )
        if "out" in keywords:
            out = keywords["out"]
            if isinstance(out, ast.Tuple) and len(out.elts) == 1:
                out = out.elts[0]
            return resolver.place(out), replace(write, function=resolver.value(function))

        owner = DATA
        if isinstance(function, ast.Attribute):
            # In a chain such as x.mul_(2).add_(1), every call writes to what the first does.
            if isinstance(function.value, ast.Call) and name.endswith("_"):
                return self._chained(function.value)
            place = resolver.place(function.value)
            if is_target(place.value):
                return place, replace(write, how="method")
            owner = place.value
        value = resolver.value(function) if owner is not DATA else resolver.place(function).value
        position = (
            0
            if write.keywords.get("inplace") is True
            else writes.written_argument(owner, name, value)
        )
        if position is None or position >= len(call.args):
            raise NotAWrite
        operands = [each for index, each in enumerate(write.operands) if index != position]
        return resolver.place(call.args[position]), replace(
            write, operands=operands, function=value
        )

    def _chained(self, first: ast.Call) -> tuple[Place, Write]:
        try:
            place, write = self._call(first)
            _target_of(place).plan(write)
        except NotAWrite:
            raise Undecided(
                f"`{ast.unparse(first)}` would have to be run: name its result first"
            ) from None
        return place, write


def _fixes(statement: ast.stmt, place: Place, write: Write, plan: Plan) -> dict[Verdict, str]:
    """The same computation, made in memory that is the target's alone."""
    name, source = ast.unparse(place.stored), ast.unparse(statement)
    if plan.fix is not None:
        target = (
            statement.targets[0]
            if isinstance(statement, ast.Assign)
            else getattr(statement, "target", None)
        )
        index = (
            ast.unparse(target).removeprefix(name)[1:-1]
            if isinstance(target, ast.Subscript)
            else ""
        )
        value = ast.unparse(statement.value)  # type: ignore[attr-defined]
        return {"forbidden": plan.fix(name, index, value, source)}
    if not plan.copy or (len(place.chain) > 1 and is_instance(place.chain[-2][0], tuple)):
        return {}
    fix = f"{name} = {name}{plan.copy}" + ("" if write.how == "any" else f"\n{source}")
    is_whole = isinstance(statement, ast.AugAssign) and statement.target is place.stored
    if isinstance(statement, ast.AugAssign) and is_whole:
        fix = f"{name} = {ast.unparse(ast.BinOp(statement.target, statement.op, statement.value))}"
    fixes: dict[Verdict, str] = {"shared": fix, "unknown": fix}
    if is_whole or not plan.refuses_operand:
        fixes["forbidden"] = fix
    return fixes
