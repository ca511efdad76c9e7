"""What a test or its teardown could do to let go of something."""

from tensorscope.analysis.findings import fixes
from tensorscope.analysis.ledger import numbers
from tensorscope.analysis.trails import Trail
from tensorscope.analysis.why import letting_go
from tensorscope.model.graph import Role
from tensorscope.model.steps import BASE_STEP, SUBJECT, attribute_of

_IN_GENERAL = "remove it from there before the test ends"


def remedy(trail: Trail | None) -> str:
    """One line: code where the path can be written as code, and otherwise advice."""
    if trail is None:
        return _IN_GENERAL
    in_a_call = any(hop.source.role.is_frame for hop in trail.hops)
    kind = trail.named_holder.kind
    if kind in ("native", "cycle") or (kind == "thread" and in_a_call):
        return ", then ".join(letting_go(trail.ledger, [trail.holder])[1]) or _IN_GENERAL
    fix = _cutting(trail)
    return "; ".join(fix.lines) if fix and "\n" not in fix.lines[-1] else _IN_GENERAL


def _cutting(trail: Trail) -> fixes.Fix | None:
    """Empty a cache, the container that grows or the innermost one, or else unset an attribute."""
    hops = list(enumerate(trail.hops))[1:]
    caches = [index for index, hop in hops if hop.source.role is Role.CACHE]
    containers = [index for index, hop in hops if hop.source.role.is_container]
    growing = [index for index in containers if trail.hops[index].varies]
    if chosen := caches or growing or containers[-1:]:
        (path,) = trail.ledger.trails(numbers([trail.hops[chosen[0] - 1].node]), trail.holder)
        return fixes.run_on_each(path, f"{SUBJECT}.{'cache_clear' if caches else 'clear'}()", ())
    last = trail.hops[-1].text
    is_attribute = attribute_of(last) and last != BASE_STEP
    return fixes.run_on_each(trail, f"{SUBJECT} = None", ()) if is_attribute else None
