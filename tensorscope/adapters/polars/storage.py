"""The Rust allocations behind a Polars series, whose sizes and counts no accessor gives."""

import functools
import re
import sys
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tensorscope._native.heap.arrow import stream_spans
from tensorscope._native.heap.memory import Memory
from tensorscope._native.heap.standstill import stopped_code
from tensorscope.adapters.base.mappings import Mappings
from tensorscope.adapters.base.pointers import WORD, Route, find_route, follow, is_pointer
from tensorscope.errors import UnsupportedError

# Exporting these converts them.
CONVERTED = re.compile(r"\b(cat|enum|object|ext)", re.IGNORECASE)
_LOCKING_MODULES = ("polars.dataframe.frame", "polars.series.series")
_LONG = 1000  # rows
_ARRAY_WORDS = 24
_STORAGE_WORDS = 8
_MOST_OWNERS = 1 << 32

Destination = Literal["own", "borrowed", "copy"]


class Storage(NamedTuple):
    struct: int
    nbytes: int
    owners: int
    is_rusts: bool  # allocated by Polars, not borrowed from another library


class FrameColumn(NamedTuple):
    frame: Any  # that has only this column
    dtype: str
    nbytes: int  # Polars' estimate
    is_constant: bool  # then get_columns() would fill it in


class _Offsets(NamedTuple):
    chunks: Route  # from a series to its vector of arrays
    data: int  # the word of a storage that has its address. The size follows, the count precedes.
    rust_tag: int  # the first word of a storage that Polars allocated


def require_readable(mappings: Mappings) -> None:
    """Call it before any method of Polars' native frames and series."""
    mappings.require_whole_files("Polars' data")
    # A method may have its object locked while it calls Python, as when it writes to a GzipFile.
    # Any other call on that object then waits for the lock without letting go of the GIL.
    files = {sys.modules[name].__file__ for name in _LOCKING_MODULES}
    if any(code.co_filename in files for code in stopped_code()):
        raise UnsupportedError("Polars' data was not read, as another thread is working on it.")


def columns_of(frame: Any) -> Iterator[FrameColumn]:
    for name, dtype in zip(frame.columns(), frame.dtype_strings(), strict=True):
        column = frame.select([name])
        nbytes = _estimate(column, dtype)
        # Less than a bit for each row is a constant.
        yield FrameColumn(column, dtype, nbytes, nbytes * 8 < column.height())


def _estimate(column: Any, dtype: str) -> int:
    """Before Polars 2, even estimating the size of a constant column fills it in."""
    if column.height() < _LONG:
        return int(column.estimated_size())
    if CONVERTED.search(dtype):
        return int(column.slice(0, _LONG).estimated_size() * column.height() // _LONG)
    return 1 if _is_constant(column) else int(column.estimated_size())


def _is_constant(column: Any) -> bool:
    """Each slice of a constant gets memory of its own."""
    heads = [column.slice(0, 2).get_columns()[0] for _ in range(2)]
    first, second = (stream_spans(head.__arrow_c_stream__()) for head in heads)
    return bool(first) and {each[0] for each in first}.isdisjoint(each[0] for each in second)


@functools.cache
def _offsets() -> _Offsets | None:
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
    return _Offsets(route[:2], route[-1], words[0])


def storages_of(series: Any, addresses: set[int], memory: Memory) -> dict[int, Storage]:
    """By address, those of a series' buffers whose storages could be found."""
    offsets, found = _offsets(), {}
    if offsets is None:
        return {}
    chunks = follow(memory, id(series), offsets.chunks)
    for chunk in range(series.n_chunks()):
        array = memory.words(chunks + 2 * chunk * WORD, 1)[0]  # a boxed trait object is two words
        for struct in filter(is_pointer, memory.words(array, _ARRAY_WORDS)):
            words = memory.words(struct, _STORAGE_WORDS + 1)
            owners, address, nbytes = words[offsets.data - 1 : offsets.data + 2]
            if address in addresses and 0 < owners < _MOST_OWNERS and address not in found:
                found[address] = Storage(struct, nbytes, owners, words[0] == offsets.rust_tag)
    return found


@functools.cache
def _writes_to_borrowed_memory() -> bool:
    """Polars 1.35 does, and so changes the array that a series was made from. Polars 2 copies."""
    lender = sys.modules["numpy"].zeros(8)
    sys.modules["polars"].Series(lender)[0] = 1
    return bool(lender[0])


def destination_of(series: Any) -> Destination | None:
    """Where a write to a series of one chunk would go. None if that cannot be told."""
    offsets, memory = _offsets(), Memory()
    address = stream_spans(series.__arrow_c_stream__())[-1][0] if series.len() else 0
    storage = storages_of(series, {address}, memory).get(address)
    if offsets is None or storage is None:
        return None
    # An Arc begins with its count.
    clones = follow(memory, id(series), (offsets.chunks[0], 0))
    if not storage.owners == clones == 1:
        return "copy"
    if storage.is_rusts:
        return "own"
    return "borrowed" if _writes_to_borrowed_memory() else "copy"
