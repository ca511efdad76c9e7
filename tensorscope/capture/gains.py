"""What the process gains over one call, by its own counts and not by a walk."""

import gc
from collections.abc import Callable

from tensorscope.adapters.base.boundary import Boundary
from tensorscope.adapters.registry import loaded_libraries
from tensorscope.capture.books import Reading
from tensorscope.model.books import Gain


def gain_over(function: Callable[[], object], boundary: Boundary) -> Gain:
    """A collection comes before and after."""
    allocated, in_use, counts = _measure(boundary)
    function()
    now_allocated, now_in_use, now_counts = _measure(boundary)
    risen = (advice for advice, count in now_counts.items() if count > counts.get(advice, 0))
    return Gain(now_allocated - allocated, now_in_use - in_use, frozenset(risen))


def _measure(boundary: Boundary) -> tuple[int, int, dict[str, int]]:
    gc.collect()
    counts: dict[str, int] = {}
    for library in loaded_libraries():
        with boundary.around(library):
            counts |= library.allocator.symptoms()
    reading = Reading(boundary)
    return reading.allocated, reading.in_use, counts
