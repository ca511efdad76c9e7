"""Routes through native structs.

No offset into another library's private structs is written down in this project. An adapter builds
a sample whose contents it knows, finds the route to them, and follows that route in real objects.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tensorscope._native.heap.memory import Memory, words_of

WORD = struct.calcsize("P")

# Which word to read in each struct, to get the address of the next.
Route = tuple[int, ...]


def follow(memory: Memory, address: int, route: Route) -> int:
    """The word at the end of a route, or 0 if it leaves readable memory."""
    for index in route:
        address = memory.word(address, index) if is_pointer(address) else 0
    return address


def routes_from(memory: Memory, start: int, widths: Sequence[int]) -> Iterator[tuple[Route, int]]:
    """Every pointer within reach, nearest first. `widths` says how many words to read by depth."""
    level: list[tuple[Route, int]] = [((), start)]
    seen = {start}
    yield from level
    for width in widths:
        parents, level = level, []
        for route, address in parents:
            for index, word in enumerate(memory.words(address, width)):
                if is_pointer(word) and word not in seen:
                    seen.add(word)
                    level.append(((*route, index), word))
                    yield level[-1]


def find_route(memory: Memory, start: int, target: int, widths: Sequence[int]) -> Route:
    """A route with one step for each width. Raises LookupError if there is none."""
    level: list[tuple[Route, int]] = [((), start)]
    for width in widths:
        level = [
            ((*route, index), word)
            for route, address in level
            for index, word in enumerate(memory.words(address, width))
            if is_pointer(word) and word != address
        ]
    # A route that overruns one struct into the next has a larger offset than the true one.
    routes = [route for route, word in level if word == target]
    if not routes:
        raise LookupError("the struct is not laid out as expected")
    return min(routes, key=sum)


def is_pointer(word: int) -> bool:
    return 4096 <= word < 1 << 56 and word % WORD == 0


def first_field(instance: object) -> int:
    return words_of(instance)[object.__basicsize__ // WORD]


def is_constructed(instance: object) -> bool:
    """Whether a pybind11 object has its C++ value. Any method of one that has not can crash."""
    return is_pointer(first_field(instance))


def reader_of(address: int, kind: Any = ctypes.c_size_t) -> Callable[[], int]:
    """Reads a number without a check, so only from a struct that the caller keeps alive."""
    return partial(getattr, kind.from_address(address), "value")
