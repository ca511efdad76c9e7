"""What is known of a tensor, or of a view that a statement would make of one."""

import sys
from dataclasses import dataclass
from typing import Any

from tensorscope.adapters.base.strides import Layout
from tensorscope.adapters.base.writes import Target, Write


@dataclass(eq=False, repr=False)
class TensorFacts(Target):
    value: Any
    layout: Layout
    is_inference: bool
    # The defaults are those of `.data`, which autograd knows nothing about.
    requires_grad: bool = False
    is_leaf: bool = True
    views_leaf: bool = False
    origin: str | None = None  # why autograd could not rebuild this view's history
    counter: int | None = 0  # the identity of its version counter; None if that is hidden
    part_dtype: Any = None  # of the real or imaginary part of a complex tensor


def operation_of(write: Write) -> str:
    """One name for an operator, its method and its function: `mul` for `*=` and `mul_`."""
    return "copy" if write.how == "assign" else write.name.removesuffix("_")


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def is_initialiser(function: Any) -> bool:
    members = vars(sys.modules["torch"].nn.init).values()
    return callable(function) and any(function is each for each in members)
