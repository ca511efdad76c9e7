"""Where whatever an adapter raises ends, and becomes a note."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tensorscope.adapters.base.stored import type_name
from tensorscope.errors import UnsupportedError

if TYPE_CHECKING:
    from tensorscope.adapters.base.library import Library

# All else is survived, even a panic in Rust, which is no Exception.
_FATAL = (MemoryError, KeyboardInterrupt, SystemExit)


class Boundary:
    """Every call into a library's adapter is made within one of these.

    `wording` says what a failure costs. It may use the library's {name} and {title}, the {error}
    that was raised and its {reason}. `refusal` is for an UnsupportedError, if that differs.
    """

    def __init__(self, wording: str, refusal: str | None = None) -> None:
        self._wording, self._refusal = wording, refusal or wording
        self.notes: dict[str, None] = {}
        self.failed: set[Library] = set()

    @contextmanager
    def around(self, library: Library) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.absorb(library, error)

    def clear(self) -> None:
        self.notes.clear()
        self.failed.clear()

    def absorb(self, library: Library, error: BaseException) -> None:
        """For an `except` clause, where `around` would cost too much or the library is unknown."""
        if isinstance(error, _FATAL):
            raise error
        wording = self._refusal if isinstance(error, UnsupportedError) else self._wording
        name = type_name(type(error))
        reason = str(error).partition("\n")[0] if "{reason}" in wording else ""
        words = {"name": library.name, "title": library.title, "reason": reason or name}
        self.notes[wording.format(error=name, **words)] = None
        self.failed.add(library)
