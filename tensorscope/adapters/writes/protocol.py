"""The contract between a statement and the library whose object it writes to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from tensorscope._native.writes.footprint import Footprint
from tensorscope.adapters.stored import base_classes, type_name
from tensorscope.model.writes import NO_INDEX, Reason, Undecided, Verdict


class NotAWrite(Exception):
    pass


class Operand(NamedTuple):
    """A value that the write reads. `sample` is the scalar itself, or a tiny array of its dtype."""

    sample: Any
    shape: tuple[int, ...] = ()
    requires_grad: bool = False
    target: Target | None = None


@dataclass(frozen=True, slots=True)
class Write:
    # "any" is a write to every element; "function" is a call that has the target as an argument.
    how: Literal["any", "operator", "assign", "method", "function"]
    name: str = ""  # an operator's name in the operator module, or a method's or function's
    index: object = NO_INDEX
    operands: Sequence[Operand | None] = ()  # None stands for one that could not be checked
    # A call's arguments as literals, with DATA for the others.
    arguments: tuple[object, ...] = ()
    keywords: Mapping[str, object] = field(default_factory=dict)
    function: Any = None
    to_local: bool = False  # whether the target is a variable of the calling function

    @property
    def value(self) -> Operand | None:
        return self.operands[0] if self.operands else None


class Exclusive(NamedTuple):
    """An array that is the only user of its memory. Equal ones can stand in for each other."""

    type: type
    dtype: object
    shape: tuple[int, ...]
    nbytes: int
    may_read_itself: bool  # whether an in-place operator's operand may overlap it


class Region(NamedTuple):
    device: str
    footprint: Footprint
    array: object  # through which these bytes are written


@dataclass(slots=True)
class Plan:
    """What would happen. Without regions, no existing byte changes."""

    regions: list[Region] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checked: bool = True  # whether the right-hand side is known to be accepted
    refuses_operand: bool = False  # so that it would refuse it for a copy of the target too
    copy: str = ""  # the step that copies the target
    version_counter: int | None = None  # the identity of the one that it raises
    changes_object: bool = False  # a copy is swapped into the same object
    causes: list[object] = field(default_factory=list)  # objects that make the library copy
    needs_sole_reference: bool = False
    # In place of the usual fix. It is given the target, index and value, and the whole statement.
    fix: Callable[[str, str, str, str], str] | None = None

    def add(self, verdict: Verdict, text: str) -> Plan:
        self.reasons.append(Reason(verdict, text))
        return self

    def refuse_operand(self, text: str) -> None:
        self.refuses_operand = True
        self.add("forbidden", text)


class Target:
    """An array or table, or a view of one that exists only in this analysis."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def attribute(self, name: str) -> object:
        """Another Target over the same object, or a stored object. LookupError if it is unknown."""
        raise LookupError(name)

    def item(self, index: object) -> object:
        """As `attribute`, for an index that is not the last step of the write."""
        raise LookupError(index)

    def operand(self) -> Operand | None:
        return None

    def plan(self, write: Write) -> Plan:
        """Raises Undecided, or NotAWrite for a method that writes nothing."""
        raise NotImplementedError


def require_inherited(value: object, base: type, *names: str) -> None:
    """A subclass's own method could do anything."""
    for cls in base_classes(type(value)):
        if cls is base:
            return
        for name in names:
            if name in type.__dict__["__dict__"].__get__(cls):
                raise Undecided(f"{type_name(cls)} has its own `{name}`, which only running shows")


def special_method(write: Write) -> str:
    """The method through which Python would make the write."""
    if write.how == "operator":
        return f"__i{write.name.rstrip('_')}__"
    return write.name if write.how == "method" else "__setitem__"


def broadcasts(source: Sequence[int], target: Sequence[int], *, assign: bool) -> bool:
    extra = max(len(source) - len(target), 0)
    if extra and not (assign and all(size == 1 for size in source[:extra])):
        return False
    return all(a in (1, b) for a, b in zip(reversed(source), reversed(target), strict=False))


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...] | None:
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        return None
    return tuple(max(sizes, default=1) for sizes in reversed(axes))


def first_line(error: Exception) -> str:
    message = str(error).strip().partition("\n")[0].removesuffix(".")
    return f"{type_name(type(error)).lstrip('_')}: {message}"
