"""Do something once to each library's allocator: now, or when the library is imported."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack

from tensorscope._native.track.slots import Hook, Slot
from tensorscope.adapters.base.boundary import Boundary
from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.stored import is_being_imported
from tensorscope.adapters.registry import LIBRARIES
from tensorscope.capture.imports import ImportWatcher
from tensorscope.errors import UnsupportedError

NOT_DEFAULT = "it uses an allocator other than its default one"


class Hooking:
    """The loop that the tracker, the guard and audits share. Each keeps its own way of undoing.

    `packages` are those that there are hooks for. What `hook` raises becomes a note in `wording`.
    """

    def __init__(
        self,
        packages: Collection[str],
        hook: Callable[[Library], None],
        wording: str,
        lock: AbstractContextManager[object],
    ) -> None:
        self._libraries = {
            each.package: each for each in LIBRARIES.values() if each.package in packages
        }
        self._hook, self._lock = hook, lock
        self._watcher = ImportWatcher(self._libraries, self._try)
        self._tried: set[str] = set()
        self._is_on = False
        self.boundary = Boundary(wording)

    def start(self) -> None:
        self._is_on = True
        self._watcher.install()
        for package in self._libraries:
            if not is_being_imported(package):
                self._try(package)

    def stop(self) -> None:
        """Hook no further library."""
        self._is_on = False
        self._watcher.remove()

    def forget(self) -> None:
        """Call once the hooks are out, so that each library is tried again."""
        self._tried.clear()
        self.boundary.clear()

    def _try(self, package: str) -> None:
        library = self._libraries[package]
        with self._lock:
            if self._is_on and package not in self._tried and library.is_loaded():
                self._tried.add(package)
                with self.boundary.around(library):
                    self._hook(library)


def insert(slots: Mapping[str, Sequence[Slot]], hooks: Mapping[str, Hook], undo: ExitStack) -> None:
    """Put each hook into each slot of its operation, if this version has that operation."""
    hooks = {operation: hook for operation, hook in hooks.items() if operation in slots}
    for operation in hooks:
        if not slots[operation]:
            raise UnsupportedError(f"this build has no slot for its `{operation}`")
    for operation, hook in hooks.items():
        for slot in slots[operation]:
            undo.callback(slot.remove, hook)
            slot.insert(hook)
