"""Hooks on the calls of malloc and free that libraries make for themselves. Only for Linux."""

import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import lru_cache

from tensorscope._native.linux.import_slots import ImportSlot, address_of, count_loads
from tensorscope._native.track import recorder
from tensorscope.adapters.registry import LIBRARIES
from tensorscope.capture.shared_objects import imports_of, is_interpreter

# The recorder's own tables must not wait for the recorder, and the loader's are no program's.
_SPARED = re.compile(r"/tensorscope/_native/|(^|/)(ld-|libc[.-])[^/]*$")


class MallocHooks:
    """It is also a finder that finds nothing, to hook what each import has loaded at the next."""

    def __init__(self, lock: AbstractContextManager[object]) -> None:
        self._lock = lock
        self._undo = ExitStack()
        self._hooked: set[ImportSlot] = set()
        self._loads = 0

    def start(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path = [self, *sys.meta_path]
        self.catch_up()

    def stop(self) -> None:
        """Hook no further library."""
        if self in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def remove(self) -> None:
        self.stop()
        self._undo.close()
        self._hooked.clear()
        self._loads = 0

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        self.catch_up()

    def catch_up(self) -> None:
        if self._loads == (loads := count_loads()) or self not in sys.meta_path:
            return
        with self._lock:
            self._loads = loads
            for name, slot, usual in _candidates(loads):
                # A hook passes all its calls to one function, so a slot with another stays.
                if slot not in self._hooked and slot.target == usual:
                    self._hooked.add(slot)
                    self._undo.callback(slot.remove, recorder.MALLOC_HOOKS[name])
                    slot.insert(recorder.MALLOC_HOOKS[name])


@lru_cache(maxsize=1)
def _candidates(loads: int) -> list[tuple[str, ImportSlot, int]]:
    """Each with the function that it usually leads to. They change only with a new library."""
    seen = [part for each in LIBRARIES.values() for part in each.allocator.hooked_files]
    return [
        (name, slot, address_of(name))
        for name, slots in imports_of(recorder.MALLOC_HOOKS).items()
        for slot in slots
        if not (is_interpreter(slot.library) or _SPARED.search(slot.library))
        and (name == "free" or not any(part in slot.library for part in seen))
    ]
