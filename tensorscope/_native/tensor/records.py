"""The plain data that the primitives report."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from tensorscope._native.tensor.buffer import Buffer

_cell_of: Callable[[str], int | None] | None = None


def find_cells_with(cell_of: Callable[[str], int | None]) -> None:
    """The primitives know nothing of shells, so they are told how to number a file."""
    global _cell_of
    _cell_of = cell_of


class Site(NamedTuple):
    """A line of Python."""

    file: str
    line: int
    function: str

    @property
    def cell(self) -> int | None:
        """The execution count, if IPython is running and the line is in a cell."""
        return None if _cell_of is None else _cell_of(self.file)

    def __str__(self) -> str:
        cell = self.cell
        return f"{self.file if cell is None else f'In[{cell}]'} line {self.line}"


class Event(NamedTuple):
    """One step in a count's history. A thread without the GIL leaves no site."""

    what: str
    refcount: int  # afterwards
    handle: int | None
    thread: int  # as threading.get_ident() gives it
    gil_held: bool
    site: Site | None

    def __str__(self) -> str:
        what = self.what if self.handle is None else f"{self.what} (handle {self.handle})"
        where = "" if self.site is None else f" at {self.site}"
        gil = "" if self.gil_held else " without the GIL"
        return f"{what} -> {self.refcount}{where}, thread {self.thread:#x}{gil}"


class Counters(NamedTuple):
    """`refcount == 1 + increfs - decrefs`. Borrows and exports are those alive now."""

    refcount: int
    increfs: int
    decrefs: int
    borrows: int
    exports: int


class BufferTotals(NamedTuple):
    """The memory of every Buffer that allocated its own."""

    live_bytes: int
    peak_bytes: int
    allocations: int


class ManagedTensor(NamedTuple):
    """A DLPack tensor that a Buffer has consumed, as addresses."""

    address: int
    versioned: bool
    manager_ctx: int
    deleter: int


class BufferFacts(NamedTuple):
    """A live Buffer has a `root`, an `owner`, a `dlpack` tensor, or else memory of its own."""

    address: int
    nbytes: int
    alive: bool
    owns_memory: bool  # true for a slice of such a Buffer too
    root: Buffer | None
    owner: object  # what exported the memory through the buffer protocol, or None
    dlpack: ManagedTensor | None


class HandleFacts(NamedTuple):
    """A borrow whose owner is gone counts as released."""

    role: Literal["owning", "borrowed", "released"]
    number: int
    buffer: Buffer | None
    description: str | None  # such as "float32[2, 3]"
