"""The pool from which large buffers come where TensorFlow uses oneDNN, as on most x86 processors.

It takes a few large regions from malloc, and never gives them back. Other threads may be changing
its tables, so every read is checked, and a list that does not add up is read again.
"""

from collections.abc import Iterator

from tensorscope._native.heap.memory import Memory
from tensorscope.adapters.base.allocator import Arena
from tensorscope.adapters.base.pointers import WORD, is_pointer
from tensorscope.adapters.tensorflow import probe
from tensorscope.adapters.tensorflow.classes import Classes

_FRONT_WORDS = 48
_POOL_WORDS = 256
_SMALLEST_REGION = 1 << 20
_LOAD_FACTOR = 0x3F800000  # the 1.0 that follows a hash table's size
_TRIES = 5


def arena() -> Arena | None:
    memory = Memory()
    structs, classes = probe.structs(memory), Classes(memory)
    if structs is None or "MklCPUAllocator" not in classes.of(structs.offsets.allocator):
        return None
    front = structs.offsets.allocator
    pools = (word for word in memory.words(front, 8) if "BFCAllocator" in classes.of(word))
    pool = next(pools, 0)
    for _ in range(_TRIES):
        blocks, regions = _live_blocks(memory, front), sorted(_regions(memory, pool))
        if not regions:
            return None
        if blocks is not None and all(
            any(low <= start < end <= high for low, high in regions) for start, end in blocks
        ):
            return Arena("TensorFlow", regions, sorted(blocks))
    raise LookupError("the pool's list of blocks could not be read")


def _regions(memory: Memory, pool: int) -> Iterator[tuple[int, int]]:
    """They are the items of a vector, and each begins with its address, its size and its end."""
    for first, last, limit in _triples(memory.words(pool, _POOL_WORDS)):
        if is_pointer(first) and first < last <= limit and last - first <= _POOL_WORDS * WORD:
            items = list(_triples(memory.words(first, (last - first) // WORD)))
            if items and _is_region(*items[0]):
                yield from ((each[0], each[2]) for each in items if _is_region(*each))
                return


def _is_region(start: int, size: int, end: int) -> bool:
    return is_pointer(start) and size >= _SMALLEST_REGION and start + size == end


def _triples(words: list[int]) -> Iterator[tuple[int, int, int]]:
    return zip(words, words[1:], words[2:], strict=False)


def _live_blocks(memory: Memory, front: int) -> list[tuple[int, int]] | None:
    """They are the entries of a hash table, each with a link to the next, an address and a size."""
    for entry, count, factor in _triples(memory.words(front, _FRONT_WORDS)):
        if factor & 0xFFFFFFFF == _LOAD_FACTOR and (is_pointer(entry) if count else not entry):
            blocks: dict[int, int] = {}
            while entry and len(blocks) <= count:
                entry, start, size = memory.words(entry, 3)
                if start in blocks:
                    return None
                blocks[start] = start + size
            return list(blocks.items()) if len(blocks) == count else None
    return None
