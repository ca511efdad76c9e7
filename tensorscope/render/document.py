"""What a report says, apart from how it is drawn.

A result describes itself once, as a list of blocks; `text` and `html` each draw that. Every
string here is plain text, so users' names and keys can never turn into markup.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# A name is code that plain text sets off with backticks.
Style = Literal["plain", "code", "name", "strong", "muted"]


@dataclass(frozen=True, slots=True)
class Span:
    text: str
    style: Style = "plain"

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Paragraph:
    spans: Sequence[Span]


@dataclass(frozen=True, slots=True)
class Column:
    title: str
    style: Style = "plain"
    numeric: bool = False


@dataclass(frozen=True, slots=True)
class Table:
    """Columns whose cells are all empty are left out. A cell that is a Span has its own style."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[str | Span]]
    header: bool = True

    def used_columns(self) -> list[int]:
        return [i for i in range(len(self.columns)) if any(row[i] for row in self.rows)]


@dataclass(frozen=True, slots=True)
class Listing:
    """Lines of code to paste."""

    code: str


@dataclass(frozen=True, slots=True)
class Break:
    """A blank line between two parts of a report."""


Block = Paragraph | Table | Listing | Break


def paragraph(*parts: str | Span) -> Paragraph:
    return Paragraph([Span(part) if isinstance(part, str) else part for part in parts])


def code(text: str) -> Span:
    return Span(text, "code")


def name(text: str) -> Span:
    return Span(text, "name")


def strong(text: str) -> Span:
    return Span(text, "strong")


def muted(text: str) -> Span:
    return Span(text, "muted")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey and a browser would hide."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
