"""Chooses the faults to inject, and their order."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from tensorscope.sanitize.audit.paths import AllocationFault, Fault, StepFault, Survey
from tensorscope.sanitize.audit.steps import InjectedError
from tensorscope.sanitize.audit.subject import Subject
from tensorscope.sanitize.libraries import is_extension, responsible_frame

_STANDARD_EXTENSION = re.compile(r"/lib-dynload/")


def plan_faults(subject: Subject, survey: Survey) -> list[Fault]:
    """Every place gets its first fault before any gets its second, in case time runs out."""
    ranked = [*_step_faults(survey), *_allocation_faults(subject, survey)]
    return [fault for _, fault in sorted(ranked, key=lambda pair: pair[0])]


def _step_faults(survey: Survey) -> Iterator[tuple[int, Fault]]:
    seen = Counter[str]()
    for index, step in enumerate(survey.steps):
        seen[step.function] += 1
        for error in (InjectedError, KeyboardInterrupt):
            yield seen[step.function], StepFault(step, index, seen[step.function], error)


def _allocation_faults(subject: Subject, survey: Survey) -> Iterator[tuple[int, Fault]]:
    seen = Counter[object]()
    for allocation in survey.allocations:
        libraries = {frame.library for frame in allocation.stack}
        # Python statements allocate between any two others, where no `try` could be put.
        if subject.own_code and not any(
            is_extension(library) and not _STANDARD_EXTENSION.search(library)
            for library in libraries
        ):
            continue
        requester = responsible_frame(allocation.stack)
        is_audited = requester is not None and subject.owns_library(requester.library)
        seen[allocation.stack] += 1
        yield seen[allocation.stack], AllocationFault(allocation, requester, is_audited)
