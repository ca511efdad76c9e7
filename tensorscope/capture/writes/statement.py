"""Understand a statement as a write to one target, and ask the target's library about it."""

import ast
import textwrap
from dataclasses import dataclass, field, replace

from tensorscope.adapters.base.stored import is_instance, type_name
from tensorscope.adapters.base.writes import NotAWrite, Plan, Target, Write
from tensorscope.adapters.registry import library_behind
from tensorscope.capture.scope import Scope, parse, quoted
from tensorscope.capture.writes.calls import is_opaque, may_write
from tensorscope.capture.writes.fixes import fixes_for, reordering, with_copies
from tensorscope.capture.writes.forms import FormReader, opaque
from tensorscope.capture.writes.frames import LONGEST_STATEMENT, copies_locals, is_plain_local
from tensorscope.capture.writes.inputs import calls_in
from tensorscope.capture.writes.iterables import call_of
from tensorscope.capture.writes.loops import ONE_WRITE, unrolled
from tensorscope.capture.writes.resolve import Chain, Place, Resolver
from tensorscope.capture.writes.rules import RULES, new_boundary
from tensorscope.errors import UsageError
from tensorscope.model.writes import Reason, Undecided, Verdict

_NOT_ARRAYS = (int, float, complex, str, bytes, list, tuple, dict, set, type(None))


@dataclass(frozen=True, slots=True)
class Statement:
    plan: Plan
    chain: Chain = ()
    fixes: dict[Verdict, str] = field(default_factory=dict)
    has_unread_operand: bool = False  # one that only running would give
    can_be_donated: bool = False
    own_names: frozenset[str] = frozenset()  # variables that it takes targets from, or rebinds
    is_trained: bool = False  # its targets are parameters, or their gradients


def understand(source: str, scope: Scope) -> Statement:
    if type(source) is not str:
        raise UsageError('Give the statement as a string, such as "x += 1".')
    if len(source) > LONGEST_STATEMENT:
        raise UsageError(f"The statement is longer than {LONGEST_STATEMENT:,} characters.")
    try:
        with RULES.unobserved():
            return _understand(parse(source, "exec").body, scope)
    except NotAWrite:
        raise UsageError(f"{quoted(source)} is not an in-place write to an array.") from None
    except Undecided as undecided:
        return Statement(Plan(reasons=[undecided.reason]))
    except RecursionError:
        raise UsageError("The statement is nested too deeply.") from None
    except UsageError:
        raise
    except BaseException as error:
        boundary = new_boundary()
        boundary.absorb(library_behind(error), error)
        reason = Reason("unknown", "the target could not be examined")
        return Statement(Plan(reasons=[reason], notes=[*boundary.notes]))


def _understand(body: list[ast.stmt], scope: Scope) -> Statement:
    resolver = Resolver(scope)
    match body:
        case [ast.With([ast.withitem(ast.Call(function, [], []) as call, None)], inner)] if (
            mode := RULES.gradient_mode(resolver.value(function))
        ):
            with mode:
                statement = _understand(inner, scope)
            fixes = {
                verdict: f"with {ast.unparse(call)}:\n{textwrap.indent(fix, '    ')}"
                for verdict, fix in statement.fixes.items()
            }
            return replace(statement, fixes=fixes)
        case [ast.For() as loop]:
            return _understand_loop(loop, scope)
        case [ast.While() | ast.If() | ast.With() | ast.Try()]:
            raise UsageError(ONE_WRITE)
        case [ast.Assign([ast.Tuple() as targets], ast.Tuple() as values)]:
            return _understand_swap(body[0], targets, values, resolver, scope)
        case [only]:
            try:
                return _understand_call(only, resolver) or _understand_write(only, resolver, scope)
            except NotAWrite:
                for call in calls_in([only]):
                    if may_write(call, resolver) or is_opaque(call, resolver):
                        raise opaque(call.func) from None
                raise
    raise UsageError("Give one statement, such as `x += 1`.")


def _understand_call(statement: ast.stmt, resolver: Resolver) -> Statement | None:
    """A library's own call that writes to many targets."""
    if not (isinstance(statement, ast.Expr | ast.Assign) and isinstance(statement.value, ast.Call)):
        return None
    call = statement.value
    plan = RULES.plan_call(call_of(call, resolver))
    if plan is None:
        return None
    plan.reasons += FormReader(resolver).further_writes([*call.args, *call.keywords])
    is_listed = plan.regions and not plan.homes and call.args
    listed = resolver.find(call.args[0]) if is_listed else None
    is_list = listed is not None and type(listed.value) in (list, tuple)
    return Statement(plan, listed.chain if listed and is_list else ())


def _understand_loop(loop: ast.For, scope: Scope) -> Statement:
    plan, chains = Plan(is_collective=True, summary="the loop writes to nothing"), {}
    own_names, is_trained = set[str](), True
    for step in unrolled(loop, scope):
        try:
            part = _understand([step.statement], step.scope)
        except NotAWrite:
            step.require_harmless()
            continue
        item = step.item_behind(part.chain, part.is_trained)
        chains[tuple(id(value) for value, _ in item.origin)] = item.origin
        own_names |= {*step.items, *part.own_names, item.name}
        is_trained &= part.is_trained
        if not step.is_certain:
            part.plan.reasons = [_if_it_runs(reason) for reason in part.plan.reasons]
        if part.plan.changes_object or part.plan.needs_sole_reference:
            plan.add("unknown", "it changes the objects themselves: ask about one at a time")
        plan.include(part.plan)
    plan.fix, plan.changes_object = None, False
    # Targets from several lists are each reported under their names, as no one path leads to all.
    named = [chain for chain in chains.values() if chain]
    chain = named[0] if len(named) == 1 else ()
    return Statement(plan, chain, own_names=frozenset(own_names), is_trained=is_trained)


def _if_it_runs(reason: Reason) -> Reason:
    is_refusal = reason.verdict == "forbidden"
    return Reason("unknown", f"if the condition holds: {reason.text}") if is_refusal else reason


def _understand_swap(
    statement: ast.stmt, targets: ast.Tuple, values: ast.Tuple, resolver: Resolver, scope: Scope
) -> Statement:
    """`x[i], x[j] = x[j], x[i]`. Python reads all the values first, but a view is no copy."""
    arrays = {
        ast.dump(each.value) if isinstance(each, ast.Subscript) else "" for each in targets.elts
    }
    if len(arrays) > 1 or "" in arrays or len(targets.elts) != len(values.elts):
        return _understand_write(statement, resolver, scope)
    pairs = zip(targets.elts, values.elts, strict=True)
    first, *others = (_understand([ast.Assign([t], v, lineno=1)], scope) for t, v in pairs)
    plan, stale = first.plan, []
    for part, value in zip(others, values.elts[1:], strict=True):
        if _is_overwritten(resolver.target(value), plan):
            text = f"it loses data, as `{ast.unparse(value)}` is a view and is overwritten first"
            plan.add("shared", text)
            stale.append(value)
        plan.include(part.plan)
    return Statement(plan, first.chain, with_copies(statement, stale, plan))


def _is_overwritten(value: Target | None, plan: Plan) -> bool:
    if value is None or value.is_element or value.shape() is None:
        return False
    read = value.plan(Write("any")).regions
    return any(a.footprint.overlap(b.footprint) != 0 for a in read for b in plan.regions)


def _understand_write(statement: ast.stmt, resolver: Resolver, scope: Scope) -> Statement:
    form = FormReader(resolver).read(statement)
    place, (first, *others) = form.place, form.writes
    target = _target_of(place)
    to_local = len(place.chain) == 1 and place.chain[0][1] in scope.locals
    is_plain = to_local and is_plain_local(place.chain[0][1], scope)
    plan = target.plan(replace(first, to_plain_local=is_plain))
    for write in others:
        plan.include(target.plan(write))
    plan.reasons += form.reasons
    plan.data = plan.data or target.data()
    if plan.needs_sole_reference and to_local and copies_locals():
        plan.add("unknown", "a debugger or tracer copies the locals, and NumPy counts that copy")
    # No copy of the target helps against what Python or a second write does.
    fixes = {} if form.reasons else fixes_for(statement, place, plan, resolver)
    if form.swaps_items:
        fixes = _check_shuffle(statement, target, plan, resolver)
    has_unread_operand = any(each is None for write in form.writes for each in write.operands)
    is_trained = any(RULES.is_parameter(value) for value, _ in place.chain)
    return Statement(
        plan, place.chain, fixes, has_unread_operand, target.can_be_donated, is_trained=is_trained
    )


def _check_shuffle(
    statement: ast.stmt, target: Target, plan: Plan, resolver: Resolver
) -> dict[Verdict, str]:
    call = calls_in([statement])[0]
    shape, permutation = target.shape(), target.permutation()
    if not shape:
        raise opaque(call.func)
    if permutation is None or shape[0] < 2:
        return {}
    text = "this shuffle loses data: it swaps items that are views, so some are repeated"
    plan.reasons.insert(0, Reason("shared", text))
    return {"shared": reordering(call.args[0], permutation, resolver)}


def _target_of(place: Place) -> Target:
    if place.target is not None:
        return place.target
    if any(is_instance(place.value, cls) for cls in _NOT_ARRAYS):
        raise NotAWrite
    raise Undecided(f"writes to {type_name(type(place.value))} objects are not understood")
