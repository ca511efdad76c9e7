"""The Rust allocations behind a Polars series, whose sizes and counts no accessor gives."""

from __future__ import annotations

import functools
import sys
from typing import Any, NamedTuple

from tensorscope._native.heap.arrow import stream_spans
from tensorscope._native.heap.memory import Memory
from tensorscope.adapters.pointers import WORD, Route, find_route, follow, is_pointer

_ARRAY_WORDS = 24
_STORAGE_WORDS = 8
_MOST_OWNERS = 1 << 32


class Storage(NamedTuple):
    struct: int
    nbytes: int
    owners: int
    is_rusts: bool  # allocated by Polars, not borrowed from another library


class _Layout(NamedTuple):
    chunks: Route  # from a series to its vector of arrays
    data: int  # the word of a storage that has its address. The size follows, the count precedes.
    rust_tag: int  # the first word of a storage that Polars allocated


@functools.cache
def _layout() -> _Layout | None:
    memory, polars = Memory(), sys.modules["polars"]
    whole = polars.Series(range(1001), dtype=polars.Int64)
    part = whole[500:510]
    try:
        ((address, _, _),) = stream_spans(whole._s.__arrow_c_stream__())
        route = find_route(memory, id(part._s), address, (4, 8, 1, 8, _STORAGE_WORDS))
    except (LookupError, ValueError):
        return None
    words = memory.words(follow(memory, id(part._s), route[:-1]), _STORAGE_WORDS + 1)
    if words[route[-1] - 1 : route[-1] + 2] != [2, address, 8008]:
        return None
    return _Layout(route[:2], route[-1], words[0])


def storages_of(series: Any, addresses: set[int], memory: Memory) -> dict[int, Storage]:
    """By address, those of a series' buffers whose storages could be found."""
    layout, found = _layout(), {}
    if layout is None:
        return {}
    chunks = follow(memory, id(series), layout.chunks)
    for chunk in range(series.n_chunks()):
        array = memory.words(chunks + 2 * chunk * WORD, 1)[0]  # a boxed trait object is two words
        for struct in filter(is_pointer, memory.words(array, _ARRAY_WORDS)):
            words = memory.words(struct, _STORAGE_WORDS + 1)
            owners, address, nbytes = words[layout.data - 1 : layout.data + 2]
            if address in addresses and 0 < owners < _MOST_OWNERS and address not in found:
                found[address] = Storage(struct, nbytes, owners, words[0] == layout.rust_tag)
    return found


def has_sole_storage(series: Any) -> bool | None:
    """Whether Polars can write into a series of one chunk. None if that cannot be told."""
    layout, memory = _layout(), Memory()
    address = stream_spans(series.__arrow_c_stream__())[-1][0] if series.len() else 0
    storage = storages_of(series, {address}, memory).get(address)
    if layout is None or storage is None:
        return None
    # An Arc begins with its count.
    clones = follow(memory, id(series), (layout.chunks[0], 0))
    return storage.is_rusts and storage.owners == clones == 1
