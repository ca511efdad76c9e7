"""The plain data that an audit and its child processes exchange."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorscope.sanitize.libraries import NativeFrame

# The place of every fault inside the interpreter or another library.
ELSEWHERE = None


class Turn(NamedTuple):
    """A callback or an iteration step that the audited code drives."""

    function: str
    is_iteration: bool
    # Where it is driven from. The file is empty if that is native code alone.
    file: str
    line: int
    caller: str


class Request(NamedTuple):
    key: int  # what the native hook knows it by, together with `earlier`
    earlier: int
    nbytes: int
    stack: tuple[NativeFrame, ...]


@dataclass(frozen=True, slots=True)
class TurnFault:
    turn: Turn
    index: int  # among all the turns of a call
    ordinal: int  # among the turns of its function, from 1
    error: type[BaseException]

    @property
    def place(self) -> object:
        return self.turn.function


@dataclass(frozen=True, slots=True)
class AllocationFault:
    allocation: Request
    requester: NativeFrame | None  # None for the interpreter
    is_audited: bool

    @property
    def place(self) -> object:
        if self.requester is None or not self.is_audited:
            return ELSEWHERE
        return self.requester.library, self.requester.function


# Faults with the same `place` that show the same symptom are taken for one bug.
Fault = TurnFault | AllocationFault


@dataclass(frozen=True, slots=True)
class Symptom:
    """Two are equal if they are of one kind and about one thing."""

    kind: str
    about: str
    predicate: str = field(compare=False)  # completes "The function ..."
    advice: str = field(compare=False)
    amount: int = field(default=0, compare=False)
    nbytes: int = field(default=0, compare=False)


class Norm(NamedTuple):
    """What a failed call is compared with."""

    leftovers: Mapping[str, int] = {}  # by type of resource
    cleaned: Mapping[int, frozenset[int]] = {}  # older instances, by the cleanup method's position


@dataclass(frozen=True, slots=True)
class Survey:
    """What calls without a fault do."""

    raised: str | None  # the exception's type
    is_repeatable: bool  # otherwise each trial gets one call, in a process of its own
    is_measurable: bool  # whether references and buffers can be counted
    seconds_per_call: float
    turns: tuple[Turn, ...]
    allocations: tuple[Request, ...]
    norm: Norm
    symptoms: tuple[Symptom, ...]
    notes: tuple[str, ...]


class Started(NamedTuple):
    """The next trial is about to begin."""


class Tried(NamedTuple):
    has_fired: bool
    symptoms: tuple[Symptom, ...]
