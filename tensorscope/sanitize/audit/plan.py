"""Chooses the faults to inject, and their order."""

import re
from collections import Counter
from collections.abc import Iterator

from tensorscope.sanitize.audit.call import Call
from tensorscope.sanitize.audit.messages import AllocationFault, Fault, Survey, TurnFault
from tensorscope.sanitize.audit.turns import InjectedError
from tensorscope.sanitize.libraries import is_extension, responsible_frame

_STANDARD_EXTENSION = re.compile(r"/lib-dynload/")


def plan_faults(audited: Call, survey: Survey) -> list[Fault]:
    """Every place gets its first fault before any gets its second, in case time runs out."""
    ranked = [*_turn_faults(survey), *_allocation_faults(audited, survey)]
    return [fault for _, fault in sorted(ranked, key=lambda pair: pair[0])]


def _turn_faults(survey: Survey) -> Iterator[tuple[int, Fault]]:
    seen = Counter[str]()
    for index, turn in enumerate(survey.turns):
        seen[turn.function] += 1
        for error in (InjectedError, KeyboardInterrupt):
            yield seen[turn.function], TurnFault(turn, index, seen[turn.function], error)


def _allocation_faults(audited: Call, survey: Survey) -> Iterator[tuple[int, Fault]]:
    seen = Counter[object]()
    for allocation in survey.allocations:
        libraries = {frame.library for frame in allocation.stack}
        # Python statements allocate between any two others, where no `try` could be put.
        if audited.own_code and not any(
            is_extension(library) and not _STANDARD_EXTENSION.search(library)
            for library in libraries
        ):
            continue
        requester = responsible_frame(allocation.stack)
        is_audited = requester is not None and audited.owns_library(requester.library)
        seen[allocation.stack] += 1
        yield seen[allocation.stack], AllocationFault(allocation, requester, is_audited)
