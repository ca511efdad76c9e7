"""The exceptions that tensorscope raises. Each message is one line that names the cause."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that tensorscope raises."""


class UsageError(Error, ValueError):
    """An argument, expression or file cannot be used as given."""


class OutOfMemoryError(Error, MemoryError):
    """There is too little memory left for an allocation, or to inspect the process."""


class UnsupportedError(Error):
    """This platform or build lacks what the feature needs."""


class OwnershipError(Error):
    """A reference was released twice, or memory was used after its owner let go."""


def unknown_name(name: str, known: Iterable[object]) -> UsageError:
    close = difflib.get_close_matches(name, [key for key in known if type(key) is str], 1, 0.75)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UsageError(f"There is no variable named {name!r}.{hint}")
