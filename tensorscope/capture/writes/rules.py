"""The write rules of every library that is loaded, taken as one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from functools import partial
from typing import Any

from tensorscope.adapters.base.boundary import Boundary
from tensorscope.adapters.base.writes import WriteRules, positional_parameters
from tensorscope.adapters.registry import loaded_libraries


def new_boundary() -> Boundary:
    return Boundary("The rules for {title} failed with {error}.", "{reason}")


def _first_answer(question: str, *arguments: object) -> Any:
    answers = (getattr(library.writes, question)(*arguments) for library in loaded_libraries())
    return next((each for each in answers if each is not None and each is not False), None)


@contextmanager
def _unobserved() -> Iterator[None]:
    with ExitStack() as contexts:
        for library in loaded_libraries():
            contexts.enter_context(library.writes.unobserved())
        yield


RULES = WriteRules(**{each.name: partial(_first_answer, each.name) for each in fields(WriteRules)})
RULES.unobserved = _unobserved


def parameters_of(function: Any) -> list[str]:
    return RULES.parameters_of(function) or positional_parameters(function)
