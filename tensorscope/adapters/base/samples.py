"""Learn whether a library accepts a write by making it to tiny arrays of our own."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

from tensorscope.adapters.base.stored import imported, is_instance, type_name
from tensorscope.adapters.base.writes import Operand, Plan

_SCALARS = (int, float, bool, complex, str, bytes, type(None))


def is_scalar(value: object) -> bool:
    numpy = imported("numpy")
    if numpy is not None and is_instance(value, numpy.generic):
        return type(value).__module__ == "numpy" and not is_instance(value, numpy.void)
    return any(type(value) is cls for cls in _SCALARS)


@contextmanager
def rehearsal(library: str, plan: Plan) -> Iterator[None]:
    """What the write to a sample raises, the real one would."""
    try:
        with quietly():
            yield
    except Exception as error:
        message = str(error).strip().partition("\n")[0].removesuffix(".")
        plan.refuse_operand(f"{library} raises {type_name(type(error)).lstrip('_')}: {message}")


@contextmanager
def quietly() -> Iterator[None]:
    """A sample's values are made up, so the user's warning filters and handlers hear nothing."""
    numpy = imported("numpy")
    with warnings.catch_warnings(action="ignore"):
        if numpy is None:
            yield
        else:
            with numpy.errstate(all="ignore"):
                yield


def check_shape(
    operand: Operand, shape: tuple[int, ...] | None, plan: Plan, *, assign: bool
) -> None:
    """`shape` is that of the written elements, or None if it depends on data."""
    if shape is None:
        plan.checked &= not operand.shape
        return
    source = operand.shape
    # Assignment, unlike arithmetic, drops leading axes of length 1.
    while assign and len(source) > len(shape) and source[0] == 1:
        source = source[1:]
    if broadcast_shape(source, shape) != shape:
        plan.refuse_operand(f"shape {operand.shape} cannot be broadcast to {shape}")


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...] | None:
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        return None
    return tuple(max(sizes, default=1) for sizes in reversed(axes))
