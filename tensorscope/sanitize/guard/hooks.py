"""Puts the guard's hooks into what is loaded, and into whatever is imported later."""

from __future__ import annotations

import _imp
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType

from tensorscope._native.linux.guard import watch
from tensorscope._native.track.slots import Hook, Slot
from tensorscope.adapters.base.library import Library
from tensorscope.capture.hooking import NOT_DEFAULT, Hooking, insert
from tensorscope.capture.shared_objects import imports_of, is_interpreter
from tensorscope.errors import UnsupportedError

# Takes out the hooks that free guarded buffers, once the last of those is gone.
_undo_freeing = ExitStack()
_freeing: set[Library] = set()


class GuardHooks:
    """In from `install()` until `remove()`. `probe` says whether a call allocated under guard."""

    def __init__(
        self, lock: threading.RLock, probe: Callable[[Callable[[], object]], bool]
    ) -> None:
        wording = "{name} buffers are not guarded: {reason}."
        self.hooking = Hooking(watch.ALLOCATING_HOOKS, self._hook_allocator, wording, lock)
        self._lock = lock
        self._probe = probe
        self._undo = ExitStack()
        self._hooked: set[Slot] = set()
        self._is_installed = False

    def install(self) -> None:
        self._is_installed = True
        self._insert(watch.CODE_DEALLOC_SLOT, watch.CODE_DEALLOC_HOOK)
        self._watch_imports()
        self._hook_libraries()
        self.hooking.start()

    def remove(self) -> None:
        """Call once nothing more can be allocated under guard."""
        self._is_installed = False
        self.hooking.stop()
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

    def _hook_allocator(self, library: Library) -> None:
        allocator, slots = library.allocator, library.allocator.slots()
        # First, since the library would crash if it were left to free a guarded buffer itself.
        if library not in _freeing:
            with ExitStack() as undo:
                insert(slots, watch.FREEING_HOOKS[library.package], undo)
                _undo_freeing.enter_context(undo.pop_all())
            _freeing.add(library)
        insert(slots, watch.ALLOCATING_HOOKS[library.package], self._undo)
        if not self._probe(lambda: allocator.allocate(1)):
            raise UnsupportedError(NOT_DEFAULT)
        if ndarray := allocator.array_type():  # Otherwise findings give sizes alone.
            self._undo.callback(watch.unwatch_layouts, ndarray)
            watch.watch_layouts(ndarray)
