"""Sizes as people write them."""

import operator
import re
from fractions import Fraction
from typing import SupportsIndex

from tensorscope.errors import UsageError

_SIZE = re.compile(
    r"(?P<number>(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?)\s*"
    r"(?:(?P<prefix>[kmgt])(?P<binary>i)?)?b?",
    re.IGNORECASE | re.ASCII,
)
_LARGEST = 2**63 - 1


def parse_size(size: object) -> int:
    """Bytes, from a whole number or from text such as `64KiB`, `1 MB` or `1e6`."""
    if isinstance(size, SupportsIndex) and not isinstance(size, bool):
        size = operator.index(size)
    if not isinstance(size, str | int | float):
        raise UsageError(f"A size is a number or a string, not {type(size).__name__}.")
    match = _SIZE.fullmatch(str(size).strip())
    if not match:
        raise UsageError(f"{size!r} is not a size. Write it like 65536, 64KiB, 1 MB or 1e6.")

    nbytes = Fraction(match["number"])
    if prefix := match["prefix"]:
        nbytes *= (1024 if match["binary"] else 1000) ** (1 + "kmgt".index(prefix.lower()))
    elif nbytes.denominator != 1:
        raise UsageError(f"{size!r} is not a whole number of bytes.")
    if nbytes > _LARGEST:
        raise UsageError(f"{size!r} is larger than any buffer can be.")
    return round(nbytes)
