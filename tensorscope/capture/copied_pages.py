"""Which containers' items forked children have copied, by the system's own page tables."""

import mmap
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from tensorscope.adapters.base.stored import getter, is_instance, loaded
from tensorscope.capture.descendants import Descendant
from tensorscope.model.children import Copying

_FEWEST_ITEMS, _SAMPLES, _MOST_ASKED = 1000, 128, 4
_PRESENT_AND_EXCLUSIVE = 1 << 63 | 1 << 56
_WORD = 8


def copying_of(
    node: int, container: object, nbytes: int, children: Sequence[Descendant]
) -> Copying | None:
    """None unless some of the children are forks that have this container."""
    items = _sample(container)
    shares = {child: _copied_share(child.pid, items) for child in children[:_MOST_ASKED] if items}
    known = {child: share for child, share in shares.items() if share is not None}
    if not known:
        return None
    copied = sum(min(share * nbytes, each.faults * mmap.PAGESIZE) for each, share in known.items())
    # The others are taken to be like those that were asked.
    forks = [*known, *children[_MOST_ASKED:]]
    pids = tuple(each.pid for each in forks)
    return Copying(node, int(copied * len(forks) / len(known)), nbytes * len(forks), pids)


def _sample(container: Any) -> list[object]:
    """Items from all over it, read without any method of a subclass."""
    array = loaded("numpy", "ndarray")
    if array and is_instance(container, array) and getter(array, "dtype")(container).kind == "O":
        count = getter(array, "size")(container)
        return [array.item(container, index) for index in _spread(count)]
    for base, iterate in ((list, list.__iter__), (tuple, tuple.__iter__), (dict, dict.values)):
        if is_instance(container, base) and (indices := _spread(base.__len__(container))):
            return list(islice(iterate(container), 0, None, indices.step))
    return []


def _spread(count: int) -> range:
    return range(0, count, count // _SAMPLES) if count >= _FEWEST_ITEMS else range(0)


def _copied_share(pid: int, items: list[object]) -> float | None:
    """None if the process lacks them: it was spawned, or forked before they were made."""
    inherited = copied = 0
    with (
        suppress(OSError),
        open(f"/proc/{pid}/mem", "rb", buffering=0) as memory,
        open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pages,
    ):
        for item in items:
            page = _word(pages.fileno(), _WORD * (id(item) // mmap.PAGESIZE))
            with suppress(OSError):
                if _word(memory.fileno(), id(item) + _WORD) == id(type(item)):
                    inherited += 1
                    copied += page & _PRESENT_AND_EXCLUSIVE == _PRESENT_AND_EXCLUSIVE
    return copied / len(items) if inherited > len(items) / 2 else None


def _word(file: int, offset: int) -> int:
    return int.from_bytes(os.pread(file, _WORD, offset), sys.byteorder)
