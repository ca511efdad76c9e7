"""The elements that tf.data keeps in a cache, a shuffle buffer or a queue.

Each element is a `std::vector<Tensor>`, and is recognised by that: three ordered pointers, to
Tensors whose buffers are alive and fit them. Only the classes that are known to keep elements are
searched. Their threads run on meanwhile, so any read may give nonsense, and all are checked.
Whatever is not found here is left to the deep scan.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from tensorscope.adapters.base.pointers import WORD, is_pointer
from tensorscope.adapters.tensorflow.structs import TENSOR_WORDS, Buffer, Structs

_VECTOR_WORDS = 3
_DEQUE_WORDS = 10
_RESOURCE_WORDS = 28
_RESULT_WORDS = 24
_MOST_WORDS = 256  # that can be read at once
_MOST_COMPONENTS = _MOST_WORDS // TENSOR_WORDS
_MOST_STAGES = 200
# Reading more would slow every snapshot by seconds, and the deep scan is good at many small blocks.
_MOST_TENSORS = 50_000
_IN_SHARED_BLOCK = 2  # the words before an object that `make_shared` has made
_ITERATOR = re.compile(r"N10tensorflow4data.*Iterator")
_QUEUES = re.compile("Prefetch|ParallelMap|MapAndBatch|ParallelBatch")

Store = tuple[str, list[Buffer]]  # what users call it, and its tensors' buffers


class Pipelines:
    def __init__(self, structs: Structs) -> None:
        self._structs, self._memory, self._class_of = structs, structs.memory, structs.classes.of
        self._seen: set[int] = set()  # objects, and the items of vectors
        self._allowance = _MOST_TENSORS

    def of_dataset(self, variant: Buffer) -> Iterator[Store]:
        if "DatasetVariantWrapper" not in self._class_of(variant.data):
            return
        dataset = self._memory.word(variant.data, 1)
        if "MemoryDataset" in self._class_of(dataset):
            for cache in self._shared(self._fields(dataset), "11MemoryCacheE"):
                yield "cache", self._nested(self._memory.words(cache, 8))

    def of_iterator(self, handle: Buffer) -> Iterator[Store]:
        words = self._memory.words(handle.data, _RESOURCE_WORDS)
        # A stale pointer may come before the resource, which is the last field.
        resources = [word for word in words if self._class_of(word).endswith("16IteratorResourceE")]
        for resource in resources[-1:]:
            for state in self._shared(self._fields(resource), "16IteratorResource5StateE"):
                fields = self._fields(state) or self._fields(state - _IN_SHARED_BLOCK * WORD)
                for word in fields:
                    if re.search("RootDataset.*Iterator", self._class_of(word)):
                        yield from self._stages(word)
                        return

    def _stages(self, root: int) -> Iterator[Store]:
        stages = [root]
        for stage in stages:
            if stage in self._seen or len(stages) > _MOST_STAGES:
                continue
            self._seen.add(stage)
            name, fields = self._class_of(stage), self._fields(stage)
            # An input points back to its parent, as the target of a stale pointer does not.
            inputs = (word for word in fields if _ITERATOR.match(self._class_of(word)))
            stages += [each for each in inputs if stage in self._fields(each)]
            if "Shuffle" in name:
                for word in filter(is_pointer, fields):
                    yield "shuffle buffer", self._nested(self._memory.words(word, _VECTOR_WORDS))
            elif "MemoryWriterIterator" in name:
                yield "unfinished cache", self._nested(fields)
            elif _QUEUES.search(name):
                yield "prefetched", self._queued(fields, is_direct="Prefetch" in name)

    def _fields(self, address: int) -> list[int]:
        """The words of an object that `new` has made, by the size that glibc puts before it."""
        count = (self._memory.word(address - WORD, 0) & ~0xF) // WORD - 1
        return self._words(address, count) if 0 < count <= 4 * _MOST_WORDS else []

    def _words(self, address: int, count: int) -> list[int]:
        words: list[int] = []
        for done in range(0, count, _MOST_WORDS):
            words += self._memory.words(address + done * WORD, min(count - done, _MOST_WORDS))
        return words

    def _shared(self, fields: list[int], cls: str) -> Iterator[int]:
        """What the first `shared_ptr` to such a class points to. Its control block names that."""
        for target, control in pairwise(fields):
            name = self._class_of(control)
            if "_Sp_counted" in name and cls in name and is_pointer(target):
                if target not in self._seen:
                    self._seen.add(target)
                    yield target
                return

    def _nested(self, fields: list[int]) -> list[Buffer]:
        """The tensors of each vector of elements among these words."""
        found = []
        for start, count in _vectors(fields, _VECTOR_WORDS):
            if count <= self._allowance and self._may_be_elements(start):
                items = self._words(start, count * _VECTOR_WORDS)
                for index in range(0, len(items), _VECTOR_WORDS):
                    found += self._tensors(items[index : index + _VECTOR_WORDS])
        return found

    def _may_be_elements(self, start: int) -> bool:
        first = self._memory.words(start, _VECTOR_WORDS)
        return first[0] == first[1] or any(_vectors(first, TENSOR_WORDS))

    def _queued(self, fields: list[int], *, is_direct: bool) -> list[Buffer]:
        """A queue's items have an element each, or point to a result that has one."""
        found = []
        for words in self._deque_parts(fields):
            results = () if is_direct else dict.fromkeys(filter(is_pointer, words[::2]))
            found += self._tensors(words) if is_direct else []
            for result in results:
                own = self._fields(result) or self._fields(result - _IN_SHARED_BLOCK * WORD)
                found += self._tensors(own[:_RESULT_WORDS])
        return found

    def _deque_parts(self, fields: list[int]) -> Iterator[list[int]]:
        """libstdc++'s has a table of blocks, and two positions: item, block's ends, table entry."""
        for index in range(len(fields) - _DEQUE_WORDS + 1):
            table, size, first, low, high, entry, last, _, _, last_entry = fields[index:][:10]
            is_inside = is_pointer(table) and table <= entry <= last_entry < table + size * WORD
            if not (is_inside and low <= first < high <= low + _MOST_WORDS * WORD):
                continue
            blocks = self._words(entry, min((last_entry - entry) // WORD + 1, _MOST_WORDS))
            for number, block in enumerate(blocks if blocks[0] == low else ()):
                start = block if number else first
                end = last if number == len(blocks) - 1 else block + high - low
                if is_pointer(start) and 0 < end - start <= high - low:
                    yield self._memory.words(start, (end - start) // WORD)

    def _tensors(self, fields: list[int]) -> list[Buffer]:
        """The buffers of each element among these words."""
        found = []
        for start, count in _vectors(fields, TENSOR_WORDS):
            if count > _MOST_COMPONENTS or self._allowance <= 0 or start in self._seen:
                continue
            self._seen.add(start)
            self._allowance -= count
            words = self._memory.words(start, count * TENSOR_WORDS)
            for elements, address in zip(words[2::4], words[3::4], strict=True):
                buffer = self._structs.buffer(address) if elements else None
                if buffer is not None and buffer.nbytes and buffer.nbytes % elements == 0:
                    found.append(buffer)
        return found


def _vectors(words: Iterable[int], item_words: int) -> Iterator[tuple[int, int]]:
    """The address and length of what may be a vector of such items, if it has any."""
    size = item_words * WORD
    for (start, end), (_, limit) in pairwise(pairwise(words)):
        is_ordered = is_pointer(start) and start < end <= limit
        if is_ordered and (end - start) % size == 0 == (limit - start) % size:
            yield start, (end - start) // size
