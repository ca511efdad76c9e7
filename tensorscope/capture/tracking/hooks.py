"""Puts the recorder's hooks into the libraries that are loaded, and takes them out again."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack

from tensorscope._native.track import recorder
from tensorscope._native.track.slots import Hook, Slot
from tensorscope.adapters.allocators import HOOKED
from tensorscope.adapters.base.allocator import HookedAllocator
from tensorscope.adapters.base.versions import title_of
from tensorscope.adapters.torch import cuda
from tensorscope.errors import UnsupportedError

PACKAGES = frozenset(allocator.LIBRARY for allocator in HOOKED)

_PROBE_BYTES = 7  # too few to show in anyone's figures
_PROBE_EVENTS = 1_000_000  # other threads may be allocating too


class Hooks:
    def __init__(self) -> None:
        self._undo = ExitStack()
        self._tried: set[str] = set()
        self._failures: list[str] = []

    def install(self, packages: Collection[str]) -> None:
        """Hook those of the packages that are loaded and have not been tried."""
        if "python" not in self._tried:
            self._tried.add("python")
            _insert(recorder.CODE_DEALLOC_SLOT, recorder.CODE_DEALLOC_HOOK, self._undo)
        for allocator in HOOKED:
            library = allocator.LIBRARY
            if library in packages and library not in self._tried and allocator.is_loaded():
                self._tried.add(library)
                try:
                    self._undo.enter_context(_hook(allocator))
                except Exception as error:
                    recorder.forget_blocks([library])
                    self._failures.append(failure(library, error, library))

    def remove(self) -> None:
        self._undo.close()
        self._tried.clear()
        self._failures.clear()

    def notes(self) -> list[str]:
        return self._failures


class CudaHistory:
    """torch's own record of CUDA allocations, kept on for as long as a run asks for it."""

    def __init__(self) -> None:
        self._history: cuda.History | None = None
        self._failure: Exception | None = None

    def install(self, packages: Collection[str]) -> None:
        tried = self._history or self._failure
        if cuda.LIBRARY in packages and not tried and cuda.is_loaded():
            try:
                self._history = cuda.History()
            except Exception as error:
                self._failure = error

    def remove(self) -> None:
        history, self._history, self._failure = self._history, None, None
        if history:
            history.close()

    def notes(self) -> list[str]:
        error = self._history.failure if self._history else self._failure
        return [failure("CUDA", error, cuda.LIBRARY)] if error else []


def failure(buffers: str, error: Exception, library: str) -> str:
    return f"{buffers} buffers are not tracked: {reason_of(error)} ({title_of(library)})"


def reason_of(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def pair_up(
    slots: Mapping[str, Sequence[Slot]], hooks: Mapping[str, Hook]
) -> list[tuple[Slot, Hook]]:
    """Each hook with each slot of its operation."""
    for operation in hooks:
        if not slots[operation]:
            raise UnsupportedError(f"this build has no slot for its `{operation}`")
    return [(slot, hook) for operation, hook in hooks.items() for slot in slots[operation]]


def _insert(slot: Slot, hook: Hook, undo: ExitStack) -> None:
    undo.callback(slot.remove, hook)
    slot.insert(hook)


def _hook(allocator: HookedAllocator) -> ExitStack:
    """Either the hooks are in and proved to work, or the allocator is as it was."""
    with ExitStack() as undo:
        for slot, hook in pair_up(allocator.slots(), recorder.HOOKS[allocator.LIBRARY]):
            _insert(slot, hook, undo)
        _probe(allocator)
        return undo.pop_all()


def _probe(allocator: HookedAllocator) -> None:
    account = recorder.Account(_PROBE_BYTES, max_events=_PROBE_EVENTS)
    try:
        allocator.allocate(_PROBE_BYTES)
    finally:
        account.close()
    seen = {
        freed
        for freed, (_, _, nbytes, library, _) in account.take_events()
        if (nbytes, library) == (_PROBE_BYTES, allocator.LIBRARY)
    }
    if seen != {False, True}:
        raise UnsupportedError("it uses an allocator other than its default one")
