"""Understand a statement as a write to one target, and ask the target's library about it."""

import ast
import textwrap
from dataclasses import dataclass, field, replace

from tensorscope.adapters.base.stored import is_instance, type_name
from tensorscope.adapters.base.writes import NotAWrite, Plan, Target
from tensorscope.adapters.registry import library_behind
from tensorscope.capture.scope import Scope, parse, quoted
from tensorscope.capture.writes.fixes import fixes_for
from tensorscope.capture.writes.forms import FormReader
from tensorscope.capture.writes.resolve import Chain, Place, Resolver
from tensorscope.capture.writes.rules import RULES, new_boundary
from tensorscope.errors import UsageError
from tensorscope.model.writes import Reason, Undecided, Verdict

LONGEST_STATEMENT = 10_000
_NOT_ARRAYS = (int, float, complex, str, bytes, list, tuple, dict, set, type(None))


@dataclass(frozen=True, slots=True)
class Statement:
    plan: Plan
    chain: Chain = ()
    fixes: dict[Verdict, str] = field(default_factory=dict)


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
        case [ast.For() | ast.While() | ast.If() | ast.With() | ast.Try()]:
            raise UsageError("Give one write, without the block around it.")
        case [only]:
            return _understand_write(only, resolver, scope)
    raise UsageError("Give one statement, such as `x += 1`.")


def _understand_write(statement: ast.stmt, resolver: Resolver, scope: Scope) -> Statement:
    place, (first, *others), reasons = FormReader(resolver).read(statement)
    target = _target_of(place)
    to_local = len(place.chain) == 1 and place.chain[0][1] in scope.locals
    plan = target.plan(replace(first, to_local=to_local))
    for write in others:
        plan.include(target.plan(write))
    plan.reasons += reasons
    plan.data = plan.data or target.data()
    # No copy of the target helps against what Python or a second write does.
    fixes = {} if reasons else fixes_for(statement, place, plan, resolver)
    return Statement(plan, place.chain, fixes)


def _target_of(place: Place) -> Target:
    if place.target is not None:
        return place.target
    if any(is_instance(place.value, cls) for cls in _NOT_ARRAYS):
        raise NotAWrite
    raise Undecided(f"writes to {type_name(type(place.value))} objects are not understood")
