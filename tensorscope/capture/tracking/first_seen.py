"""For buffers that no hook saw: the cell in which a snapshot first met each."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

Key = TypeVar("Key", bound=Hashable)

_cells: dict[Any, int] = {}


def first_seen(buffers: Iterable[Key], cell: int) -> dict[Key, int]:
    """Note that these buffers exist in `cell`. Returns the earlier cell of those met before.

    Pass all of them each time, as plain keys such as (device, address, nbytes): whatever is left
    out counts as freed, which is what bounds the table.
    """
    global _cells
    cells = {buffer: min(_cells.get(buffer, cell), cell) for buffer in buffers}
    _cells = cells
    return {buffer: seen for buffer, seen in cells.items() if seen < cell}
