"""Finds the Python objects that a call makes, or has its callbacks make, and then loses."""

import gc
import sys
from collections.abc import Callable

from tensorscope.capture import allocators
from tensorscope.capture.heap import capture
from tensorscope.model.units import format_bytes, plural
from tensorscope.sanitize.audit.balance import REPEATS
from tensorscope.sanitize.audit.messages import Symptom

_ADVICE = "Release each new reference on this path, such as what a callback has returned."
# Less for each call may be malloc's own caches filling.
_SMALLEST_FROM_MALLOC = 512


def lost_objects(call: Callable[[], bool], given: dict[str, object]) -> list[Symptom]:
    """`call` returns whether it took the path under test. Balanced code is called only once.

    The interpreter counts its blocks. If every call leaves more, either something keeps them, and
    then a walk finds them, or they are lost. `given` are the call's arguments and function.
    """
    if not all(_blocks_gained(call) > 0 for _ in range(3)):
        return []
    reachable = _reachable_bytes(given)
    small, large = _allocated()
    gains = [_blocks_gained(call) for _ in range(REPEATS)]
    now_small, now_large = _allocated()
    from_malloc = (now_large - large) // REPEATS
    nbytes = (now_small - small) // REPEATS + from_malloc * (from_malloc >= _SMALLEST_FROM_MALLOC)
    if min(gains) <= 0 or _reachable_bytes(given) - reachable >= nbytes * REPEATS / 2:
        return []
    count = min(gains)
    predicate = f"leaks {plural(count, 'Python object')}, {format_bytes(nbytes)}, per call"
    return [Symptom("leaked-object", "objects", predicate, _ADVICE, count, nbytes)]


def _blocks_gained(call: Callable[[], bool]) -> int:
    before = _blocks()
    return _blocks() - before - 1 if call() else 0  # the one is `before`


def _blocks() -> int:
    _forget_names()
    gc.collect()
    return sys.getallocatedblocks()


def _forget_names() -> None:
    """The cache of attribute look-ups keeps each new string that C code has asked by."""
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def _allocated() -> tuple[int, int]:
    malloc = allocators.malloc_figures()
    return allocators.small_object_figures().used, malloc.used if malloc else 0


def _reachable_bytes(given: dict[str, object]) -> int:
    """Without the objects that only `native` holds, among which are the lost containers."""
    heap = capture(given)
    return sum(heap.first_object_bytes[: heap.native]) + sum(heap.buffer_sizes)
