"""The threads, processes, files, shared memory and generators that a call has left behind."""

import gc
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import GeneratorType
from typing import Any

from tensorscope.model.units import plural
from tensorscope.sanitize.audit.call import replay
from tensorscope.sanitize.audit.child import created_segments, descendants
from tensorscope.sanitize.audit.cleanup_code import owes_cleanup
from tensorscope.sanitize.audit.messages import Symptom

THREAD = "running thread"
PROCESS = "child process"
FILE = "open file"
SHARED_MEMORY = "shared memory segment"
GENERATOR = "paused generator"
HANDLES = frozenset({FILE, SHARED_MEMORY})
TRANSIENT = frozenset({THREAD, PROCESS})  # these may yet end by themselves
_OVERTIME_SECONDS = 1.0  # well short of what the parent takes for a hang

# The names of some resources, by their type.
Leftovers = dict[str, list[str]]


class Census:
    """Remembers what exists now, to tell later what is new."""

    def __init__(self, allowed: Mapping[str, int]) -> None:
        self._allowed = allowed
        self._threads = _threads()
        self._processes = {process.pid for process in descendants(os.getpid())}
        self._files = _files()
        self._segments = len(created_segments)
        self._generators = _paused_generators()

    def excess(self, *, idle_generators: bool, seconds: float = 0) -> Leftovers:
        """The types of which more is new than is allowed, once stragglers have had their time.

        An idle generator is one that has no cleanup of its own to run.
        """
        deadline = time.monotonic() + seconds
        while True:
            # On a busy machine, a straggler's time may pass before its turn comes.
            overtime = time.monotonic() - deadline
            is_late = overtime >= 0 and not (
                seconds and overtime < _OVERTIME_SECONDS and self._is_any_runnable()
            )
            excess = {
                resource: sorted(names)
                for resource, names in self._new(idle_generators).items()
                if len(names) > self._allowed.get(resource, 0)
            }
            if TRANSIENT.isdisjoint(excess) or is_late:
                return excess
            time.sleep(0.005)

    def _is_any_runnable(self) -> bool:
        processes = {process.pid for process in descendants(os.getpid())} - self._processes
        return any(map(_is_runnable, (*(_threads() - self._threads), *map(str, processes))))

    def _new(self, idle_generators: bool) -> Leftovers:
        names = {str(thread.native_id): thread.name for thread in threading.enumerate()}
        files = [target for _, target in _files() - self._files]
        shared = {file for file in files if file.startswith(("/dev/shm/", "/memfd:"))}
        segments = filter(os.path.exists, created_segments[self._segments :])
        return {
            THREAD: [names.get(thread, f"id {thread}") for thread in _threads() - self._threads],
            PROCESS: self._new_processes(),
            FILE: [file for file in files if file not in shared],
            SHARED_MEMORY: list({file.removesuffix(" (deleted)") for file in (*shared, *segments)}),
            GENERATOR: [
                generator.__qualname__.rpartition("<locals>.")[2]
                for generator in _paused_generators() - self._generators
                if idle_generators or owes_cleanup(generator.gi_code, generator.gi_frame.f_lasti)
            ],
        }

    def _new_processes(self) -> list[str]:
        names = []
        for process in descendants(os.getpid()):
            with suppress(Exception):  # It has ended meanwhile.
                if process.pid not in self._processes and process.status() != "zombie":
                    names.append(process.name())
        return names


def symptom(resource: str, names: list[str], is_pinned: bool) -> Symptom:
    """A pinned resource goes when the call's exception does."""
    count = len(names)
    amount = f"{count:,} child processes" if resource == PROCESS and count > 1 else None
    examples = ", ".join([*names[:3], "..."] if count > 3 else names)
    until = " for as long as the exception is kept, as a notebook does" if is_pinned else ""
    predicate = f"leaves {amount or plural(count, resource)} per call ({examples}){until}"
    advice = "Clean up in `finally`, or use `with`."
    return Symptom("skipped-cleanup", resource, predicate, advice, count)


def _threads() -> set[str]:
    return set(os.listdir("/proc/self/task"))


def _is_runnable(task: str) -> bool:
    """Whether a thread or process has a processor, or is waiting only for one."""
    try:
        return b"\nState:\tR" in Path(f"/proc/{task}/status").read_bytes()
    except OSError:
        return False


def _files() -> set[tuple[str, str]]:
    files = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # the listing's own descriptor
            files.add((descriptor, os.readlink(f"/proc/self/fd/{descriptor}")))
    return files


def _paused_generators() -> set[Any]:
    """Older objects are frozen, so the collector lists only what the audited calls made."""
    generators = (each for each in gc.get_objects() if type(each) is GeneratorType)
    return {
        each for each in generators if each.gi_suspended and each.gi_code is not replay.__code__
    }
