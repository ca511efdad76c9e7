"""Objects whose reference counts say nothing about the code that was given them."""

import sys

from tensorscope._native.heap.table import IMMORTAL_COUNT

_SINGLETONS = (None, True, False, ..., NotImplemented)  # immortal from Python 3.12 on


def is_shared(value: object) -> bool:
    return any(value is each for each in _SINGLETONS) or sys.getrefcount(value) >= IMMORTAL_COUNT
