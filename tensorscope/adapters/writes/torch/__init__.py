"""Writes to torch tensors."""

from tensorscope.adapters.writes.torch.callbacks import callbacks
from tensorscope.adapters.writes.torch.library import (
    defines,
    exclusive,
    gradient_mode,
    is_setter,
    member_of,
    unobserved,
    updates_state,
    writes_first_argument,
)
from tensorscope.adapters.writes.torch.target import target_for

__all__ = [
    "callbacks",
    "defines",
    "exclusive",
    "gradient_mode",
    "is_setter",
    "member_of",
    "target_for",
    "unobserved",
    "updates_state",
    "writes_first_argument",
]
