"""Find the offsets in TensorFlow's structs, once for the life of the process.

The samples are made from lists, on the host, which takes no op. Nothing is tried before the eager
context has started, and no tensor can exist until then.
"""

import functools
from typing import Any

from tensorscope._native.heap.memory import Memory, words_of
from tensorscope.adapters.base.pointers import Route, routes_from
from tensorscope.adapters.tensorflow.access import (
    device_named,
    internal,
    started_devices,
    tensor_type,
)
from tensorscope.adapters.tensorflow.classes import Classes
from tensorscope.adapters.tensorflow.structs import ALLOCATOR_WORD, COUNT_WORD, Offsets, Structs

# A route that overruns a struct, or follows a stale pointer, will not serve for all of them.
_SAMPLE_LENGTHS = (37, 101, 263, 641)
_ITEMSIZE = 4
_HANDLE = "N10tensorflow12TensorHandleE"
_HANDLE_WORDS = 96
_VIEW_WIDTHS = (8, 6, 6, 6)


def structs(memory: Memory) -> Structs | None:
    """None if this TensorFlow is laid out in another way, or has not started."""
    hosts = [name for name in started_devices() if device_named(name) == "cpu"]
    offsets = _offsets(hosts[0]) if hosts else None
    return None if offsets is None else Structs(memory, offsets)


@functools.cache
def _offsets(host: str) -> Offsets | None:
    try:
        dtype = internal("framework.dtypes", "float32").as_datatype_enum
        samples = {n: tensor_type()([0.5] * n, host, dtype) for n in _SAMPLE_LENGTHS}
        return _measure(Memory(), samples)
    except Exception:
        return None


def _measure(memory: Memory, samples: dict[int, Any]) -> Offsets:
    classes = Classes(memory)
    (word,) = set.intersection(
        *(
            {index for index, word in enumerate(words_of(sample)) if classes.of(word) == _HANDLE}
            for sample in samples.values()
        )
    )
    handles = {length: words_of(sample)[word] for length, sample in samples.items()}
    places = [_buffer_words(memory, classes, *entry) for entry in handles.items()]
    own, protecting = sorted(set.intersection(*places))
    buffers = own, protecting

    views = {length: sample._numpy() for length, sample in samples.items()}
    routes = [
        _routes_to(memory, id(views[length].base), memory.word(handle, buffers[0]))
        for length, handle in handles.items()
    ]
    first = _SAMPLE_LENGTHS[0]
    offsets = Offsets(
        handle=word,
        handle_vtable=memory.word(handles[first], 0),
        buffers=buffers,
        allocator=memory.word(memory.word(handles[first], own), ALLOCATOR_WORD),
        view_base=type(views[first].base),
        view_buffer=min(set.intersection(*routes), key=sum),
    )

    for length, sample in samples.items():
        buffer = Structs(memory, offsets).buffer(memory.word(handles[length], buffers[0]))
        data = views[length].__array_interface__["data"][0]
        found = buffer and (buffer.family, buffer.owners, buffer.data, buffer.nbytes)
        expected = ("allocated", len(buffers) + 1, data, length * _ITEMSIZE)
        is_counted = memory.word(handles[length], COUNT_WORD) == 1
        if found != expected or not is_counted or sample._shape_tuple() != (length,):
            raise LookupError("the struct is not laid out as expected")
    return offsets


def _buffer_words(memory: Memory, classes: Classes, length: int, handle: int) -> set[int]:
    words = memory.words(handle, _HANDLE_WORDS)
    return {
        index
        for index in range(1, len(words))
        if words[index - 1] == length and "Buffer" in classes.of(words[index])
    }


def _routes_to(memory: Memory, start: int, target: int) -> set[Route]:
    """Every route, where `routes_from` gives only the first to each address."""
    return {
        (*route, index)
        for route, address in routes_from(memory, start, _VIEW_WIDTHS[:-1])
        for index, word in enumerate(memory.words(address, _VIEW_WIDTHS[len(route)]))
        if word == target
    }
