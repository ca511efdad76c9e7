"""The contract between `%%inplace` and a library whose operations it follows into functions."""

from collections.abc import Sequence
from types import CodeType
from typing import NamedTuple, Protocol


class Spot(NamedTuple):
    """The innermost instruction outside the library."""

    code: CodeType
    offset: int
    file: str  # code objects of the same text are equal, wherever they are from


class Spoil(NamedTuple):
    spot: Spot
    saved_by: str
    saved_at: Spot | None
    raises: bool
    is_update: bool  # of a parameter, so that writing to a copy would be no fix
    was_reached: bool = False


class Chance(NamedTuple):
    """An operation that could have overwritten one of its operands on every run."""

    spot: Spot
    operation: str  # with "_" after it, this is the method that works in place
    operands: frozenset[int]  # the positions of those that could be overwritten
    has_scalar: bool  # so that the tensor is the first operand, on whichever side it stands
    arity: int  # how many arguments it was given by position, a method's owner included
    runs: int
    nbytes: int
    # If a layer made the call: the steps to it from what the spot calls.
    layer: str | None = None
    by_keyword: bool = False  # the function has `inplace=`, and there is no method


class Followed(NamedTuple):
    spoils: Sequence[Spoil] = ()
    chances: Sequence[Chance] = ()
    notes: Sequence[str] = ()


class Follower(Protocol):
    def stop(self) -> Followed: ...
