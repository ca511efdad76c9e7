"""Says what a symptom means: what went wrong, on which path, and how to get there again."""

from tensorscope._native.heap.memory import read_only_span
from tensorscope.capture.tracking.tracker import site_at
from tensorscope.model.findings import Finding, Site
from tensorscope.sanitize.audit.call import Call
from tensorscope.sanitize.audit.child import Died, Hung
from tensorscope.sanitize.audit.messages import AllocationFault, Fault, Symptom, TurnFault
from tensorscope.sanitize.libraries import describe_culprit
from tensorscope.sanitize.names import library_name


def symptom_of(end: Died | Hung, audited: Call) -> Symptom:
    if isinstance(end, Hung):
        predicate = f"hangs (no answer in {end.seconds:.3g} s)"
        return Symptom("hang", "", predicate, "Look for a wait that this path never satisfies.")
    place = f" at {describe_culprit(end.stack)}" if end.stack else ""
    if end.refused_address and (label := _argument_at(end.refused_address, audited)):
        predicate = f"writes to `{label}`, which is read-only, and so dies of {end.how}{place}"
        return Symptom("crash", place, predicate, "Give it a copy, which can be written.")
    advice = "Check what that code assumes about work that was left undone."
    return Symptom("crash", place, f"kills the process with {end.how}{place}", advice)


def _argument_at(address: int, audited: Call) -> str | None:
    """The read-only value whose memory has this address. A child's addresses are its parent's."""
    for label, value in audited.watched.items():
        span = read_only_span(value)
        if span and span[0] <= address < sum(span):
            return label
    return None


def finding_of(function: str, symptom: Symptom, fault: Fault | None, raised: str | None) -> Finding:
    """Without a fault, the path is the function's own, on which it may have `raised`."""
    site = None
    if isinstance(fault, TurnFault):
        site = site_at(fault.turn.file, fault.turn.line, fault.turn.caller)
        path, recipe = _turn_path(fault, site)
    elif isinstance(fault, AllocationFault):
        path, recipe = _allocation_path(fault)
    else:
        path = "with no fault injected" + (f", when it raises {raised} by itself" if raised else "")
        recipe = "call it with these arguments"
    message = (
        f"`{function}` {symptom.predicate}, {path}. To reproduce it, {recipe}. {symptom.advice}"
    )
    return Finding(symptom.kind, message, symptom.nbytes, site=site)


def _turn_path(fault: TurnFault, site: Site | None) -> tuple[str, str]:
    is_interrupt = fault.error is KeyboardInterrupt
    name, noun = f"`{fault.turn.function}`", "step" if fault.turn.is_iteration else "call"
    what = f"the iteration of {name}" if fault.turn.is_iteration else f"the callback {name}"
    place = f" in {site}" if site else ""
    error = "KeyboardInterrupt" if is_interrupt else "RuntimeError"
    return (
        f"when {what} {'is interrupted' if is_interrupt else 'raises'}{place}",
        f"make {name} raise {error} on {noun} {fault.ordinal:,}",
    )


def _allocation_path(fault: AllocationFault) -> tuple[str, str]:
    request = f"request for {fault.allocation.nbytes:,} B"
    if fault.requester is None:
        return "when an allocation fails inside the interpreter", f"fail its {request}"
    library = library_name(fault.requester.library)
    where = "" if fault.is_audited else f" inside another library, {library}"
    return f"when an allocation fails{where}", f"fail the {request} by {fault.requester}"
