"""Cut the holders that are the kernel's own doing."""

import gc
from collections.abc import Iterable
from contextlib import suppress

from tensorscope.adapters.base.boundary import Boundary
from tensorscope.adapters.registry import loaded_libraries
from tensorscope.capture import allocators

_MOST_COLLECTIONS = 5


def release(kinds: Iterable[str], *, collects: bool = True) -> tuple[str, ...]:
    """Returns notes on the libraries that failed to do their part."""
    boundary = Boundary("{title} did not give back its memory ({error}).")
    for kind in kinds:
        for library in loaded_libraries():
            if kind in library.releases:
                with suppress(MemoryError), boundary.around(library):
                    library.releases[kind]()
    # What an object array or a native object holds becomes garbage only once that is freed.
    for _ in range(_MOST_COLLECTIONS if collects else 0):
        if not gc.collect():
            break
    for library in loaded_libraries():
        with boundary.around(library):
            library.allocator.return_free_memory()
    allocators.return_free_memory()
    return tuple(boundary.notes)
