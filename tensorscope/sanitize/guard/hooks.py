"""Puts the guard's hooks into what is loaded, and into whatever is imported later."""

from __future__ import annotations

import _imp
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import ModuleType

from tensorscope._native.linux.guard import watch
from tensorscope._native.track.slots import Hook, Slot
from tensorscope.adapters import allocators
from tensorscope.adapters.base.allocator import HookedAllocator
from tensorscope.adapters.numpy import allocator as numpy
from tensorscope.capture.tracking.hooks import pair_up, reason_of
from tensorscope.capture.tracking.imports import ImportWatcher, is_being_imported
from tensorscope.errors import UnsupportedError
from tensorscope.sanitize.libraries import imports_of, is_interpreter

_ALLOCATORS = {allocator.LIBRARY: allocator for allocator in allocators.HOOKED}

# Takes out the hooks that free guarded buffers, once the last of those is gone.
_undo_freeing = ExitStack()
_freeing: set[Slot] = set()


class Hooks:
    """In from `install()` until `remove()`. `probe` says whether a call allocated under guard."""

    def __init__(
        self, lock: threading.RLock, probe: Callable[[Callable[[], object]], bool]
    ) -> None:
        self.failures: list[str] = []
        self._lock = lock
        self._probe = probe
        self._undo = ExitStack()
        self._hooked: set[Slot] = set()
        self._tried: set[str] = set()
        self._is_installed = False

    def install(self) -> None:
        self._is_installed = True
        self._insert(watch.CODE_DEALLOC_SLOT, watch.CODE_DEALLOC_HOOK)
        self._watch_imports()
        self._hook_libraries()
        for library in _ALLOCATORS:
            if not is_being_imported(library):
                self._hook_allocator(library)

    def remove(self) -> None:
        """Call once nothing more can be allocated under guard."""
        self._is_installed = False
        self._undo.close()
        if not watch.count_live():
            _undo_freeing.close()
            _freeing.clear()

    def _insert(self, slot: Slot, hook: Hook) -> None:
        if slot not in self._hooked:
            self._hooked.add(slot)
            self._undo.callback(slot.remove, hook)
            slot.insert(hook)

    def _watch_imports(self) -> None:
        watcher = ImportWatcher(_ALLOCATORS, self._hook_allocator)
        self._undo.callback(watcher.remove)
        watcher.install()

        # Every import of an extension module ends in this call, with its libraries loaded.
        execute = _imp.exec_dynamic

        def hook_and_execute(module: ModuleType) -> int:
            self._hook_libraries()
            return execute(module)

        self._undo.callback(setattr, _imp, "exec_dynamic", execute)
        _imp.exec_dynamic = hook_and_execute

    def _hook_libraries(self) -> None:
        with self._lock:
            if not self._is_installed:
                return
            for symbol, slots in imports_of(watch.PAGE_HOOKS).items():
                for slot in slots:
                    self._insert(slot, watch.PAGE_HOOKS[symbol])
            for symbol, slots in imports_of(watch.RELEASE_HOOKS).items():
                for slot in slots:
                    if not is_interpreter(slot.library):
                        self._insert(slot, watch.RELEASE_HOOKS[symbol])

    def _hook_allocator(self, library: str) -> None:
        allocator = _ALLOCATORS[library]
        with self._lock:
            if not self._is_installed or library in self._tried or not allocator.is_loaded():
                return
            self._tried.add(library)
            try:
                self._replace(allocator)
            except Exception as error:
                self.failures.append(f"{library} buffers are not guarded: {reason_of(error)}.")
            if allocator is numpy:
                self._watch_layouts()

    def _replace(self, allocator: HookedAllocator) -> None:
        slots = allocator.slots()
        # First, since the library would crash if it were left to free a guarded buffer itself.
        for slot, hook in pair_up(slots, watch.FREEING_HOOKS[allocator.LIBRARY]):
            if slot not in _freeing:
                slot.insert(hook)
                _freeing.add(slot)
                _undo_freeing.callback(slot.remove, hook)
        for slot, hook in pair_up(slots, watch.ALLOCATING_HOOKS[allocator.LIBRARY]):
            self._insert(slot, hook)
        if not self._probe(lambda: allocator.allocate(1)):
            raise UnsupportedError("it uses an allocator other than its default one")

    def _watch_layouts(self) -> None:
        with suppress(UnsupportedError):  # Findings then give sizes alone.
            ndarray = numpy.array_type()
            self._undo.callback(watch.unwatch_layouts, ndarray)
            watch.watch_layouts(ndarray)
