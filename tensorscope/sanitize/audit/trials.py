"""The experiments that run inside a child process."""

import gc
import inspect
import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import cache
from typing import Any, NamedTuple, Protocol

from tensorscope._native.linux.guard import faults
from tensorscope.adapters.base.library import Library
from tensorscope.adapters.registry import loaded_libraries
from tensorscope.capture.hooking import Hooking, insert
from tensorscope.capture.shared_objects import imports_of, loaded_ranges
from tensorscope.capture.tracking import TRACKER
from tensorscope.sanitize.audit import resources
from tensorscope.sanitize.audit.balance import Balance
from tensorscope.sanitize.audit.call import Call, Replays
from tensorscope.sanitize.audit.cleanup_methods import CleanupCounter
from tensorscope.sanitize.audit.lost_objects import lost_objects
from tensorscope.sanitize.audit.messages import (
    Fault,
    Norm,
    Request,
    Started,
    Survey,
    Symptom,
    Tried,
    TurnFault,
)
from tensorscope.sanitize.audit.turns import MOST_TURNS, TurnTaker
from tensorscope.sanitize.libraries import AddressBook

# How long a thread or process that was told to stop, but not waited for, may sleep on.
GRACE_SECONDS = 1.0

_Invoke = Callable[[Callable[..., object], tuple[Any, ...], dict[str, Any]], object]

_FAILURE = "{name} buffers were not audited: {reason}."


class _Injector(Protocol):
    @property
    def has_fired(self) -> bool: ...

    def call(
        self, function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object: ...


class _Aftermath(NamedTuple):
    raised: str | None
    leftovers: list[Symptom]
    lasting: list[str]  # the types of those that outlive the call's result or exception
    miscounts: list[Symptom]  # of cleanup methods
    norm: Norm  # that this call would set


def survey(audited: Call) -> Iterator[Survey]:
    yield _Bench(audited).survey()


def try_faults(
    audited: Call,
    survey: Survey,
    planned: Sequence[Fault],
    known: Mapping[object, Collection[Symptom]],
) -> Iterator[Started | Tried]:
    """Stops after the first that shows a symptom, since the process can no longer be trusted."""
    bench = _Bench(audited)
    if survey.is_repeatable:
        bench.warm_up()
    for fault in planned:
        yield Started()
        tried = bench.try_fault(fault, survey, known.get(fault.place, ()))
        yield tried
        if tried.symptoms or not survey.is_repeatable:
            return


def search_imports(audited: Call) -> None:
    """Done in the parent, this spares each child the search."""
    if any(map(audited.owns_library, loaded_ranges())):
        imports_of([*faults.MALLOC_HOOKS, "free"])


class _Bench:
    def __init__(self, audited: Call) -> None:
        self._audited = audited
        self._pid = os.getpid()
        self._notes: dict[str, None] = {}
        self._hooking = Hooking(faults.ALLOCATOR_HOOKS, _hook_allocator, _FAILURE, nullcontext())
        for library in loaded_libraries():
            with self._hooking.boundary.around(library):
                library.allocator.prepare_forked_child()
        self._replays = Replays(audited)
        self._balance = Balance(audited, self._replays, self._hooking.boundary)
        self._counters = [CleanupCounter(method) for method in audited.cleanup]
        self._hook_allocators()

    def warm_up(self) -> None:
        self._call(_plainly)

    def survey(self) -> Survey:
        taker = TurnTaker(self._audited)
        start = time.monotonic()
        # The first call may start pools and open logs, so what it leaves is not held against it.
        aftermath = self._observe(taker.call, Norm(), waits=False)
        turns, allocations = taker.turns, []
        raised = self._call(taker.call)[0]
        seconds = (time.monotonic() - start) / 2
        is_repeatable = raised == aftermath.raised and bool(taker.turns or not turns)
        if is_repeatable:
            turns, allocations = taker.turns, self._list_allocations(taker)
            aftermath = self._observe(_plainly, Norm())
        else:
            self._note(
                "A second call does not behave like the first, so references, buffers and"
                " allocations were not audited. Audit a function that builds its inputs afresh."
            )
        if len(turns) == MOST_TURNS:
            self._note(f"Only the first {MOST_TURNS:,} callbacks and steps were listed.")

        symptoms = aftermath.miscounts
        # What a call leaves when it succeeds is taken to be meant.
        if aftermath.raised and is_repeatable:
            symptoms += aftermath.leftovers
        is_measurable = is_repeatable and not aftermath.lasting
        if is_measurable:
            symptoms += self._drift(lambda: bool(self._call(_plainly)))
        elif is_repeatable:
            self._note(
                f"Each call leaves one more {aftermath.lasting[0]}, so references and buffers were"
                " not audited."
            )
        return Survey(
            raised=aftermath.raised,
            is_repeatable=is_repeatable,
            is_measurable=is_measurable,
            seconds_per_call=seconds,
            turns=tuple(turns),
            allocations=tuple(allocations),
            norm=aftermath.norm,
            symptoms=tuple(symptoms),
            notes=(*self._hooking.boundary.notes, *self._notes),
        )

    def try_fault(self, fault: Fault, survey: Survey, known: Collection[Symptom]) -> Tried:
        injector: _Injector
        if isinstance(fault, TurnFault):
            injector = TurnTaker(self._audited, fault)
        else:
            key, earlier, nbytes, _ = fault.allocation
            injector = faults.AllocationFailure(key, nbytes, earlier)
        # Waiting for stragglers would only confirm what this place has shown already.
        waits = not any(symptom.about in resources.TRANSIENT for symptom in known)
        aftermath = self._observe(injector.call, survey.norm, waits=waits)
        if not injector.has_fired:
            return Tried(False, ())
        symptoms = aftermath.miscounts + [
            each
            for each in aftermath.leftovers
            if waits or each in known or each.about not in resources.TRANSIENT
        ]
        # A thread that was left running holds its arguments. That is not a second bug.
        if survey.is_measurable and not aftermath.lasting:
            symptoms += self._drift(lambda: self._call(injector.call) and injector.has_fired)
        usual = {symptom: symptom.amount for symptom in survey.symptoms}
        return Tried(True, tuple(each for each in symptoms if each.amount > usual.get(each, -1)))

    def _drift(self, call: Callable[[], bool]) -> list[Symptom]:
        """A leaked buffer or argument takes objects with it, and so do our own stand-ins."""
        symptoms = self._balance.drift(call)
        if symptoms or self._replays.issued:
            return symptoms
        return lost_objects(call, dict(self._audited.given, function=self._audited.function))

    def _call(self, invoke: _Invoke) -> tuple[str | None, object]:
        """The type of the exception and the exception itself, or None and the result."""
        args, kwargs = self._replays.arguments()
        for counter in self._counters:
            counter.reset()
        gc.collect()  # It empties the interpreter's free lists, so that every call allocates alike.
        try:
            return None, invoke(self._audited.function, args, kwargs)
        except BaseException as error:
            return type(error).__name__, error
        finally:
            if os.getpid() != self._pid:  # The function has forked, and both halves came back.
                os._exit(0)

    def _observe(self, invoke: _Invoke, norm: Norm, *, waits: bool = True) -> _Aftermath:
        """Make one call, and see how what it leaves differs from the norm."""
        gc.collect()
        census = resources.Census(allowed=norm.leftovers)
        # A notebook keeps the last exception, and with it every local of the failed call.
        raised, outcome = self._call(invoke)
        held = census.excess(idle_generators=not raised, seconds=GRACE_SECONDS if waits else 0)
        if inspect.isgenerator(outcome) or inspect.iscoroutine(outcome):
            self._note("It returns a generator or coroutine, which never ran. Audit a consumer.")
        for counter in self._counters:
            counter.excuse(outcome)

        with warnings.catch_warnings(record=True, action="always") as caught:
            del outcome
            gc.collect()
        if not any(warning.category is ResourceWarning for warning in caught):
            # Their owners are made to close them quietly, as a pool does its pipes after `with`.
            held = {each: names for each, names in held.items() if each not in resources.HANDLES}
        lasting = census.excess(idle_generators=True) if raised or held else {}
        miscounts: list[Symptom] = []
        cleaned = {}
        for index, counter in enumerate(self._counters):
            miscounts += counter.symptoms(norm.cleaned.get(index, frozenset()))
            cleaned[index] = counter.cleaned(self._audited.watched.values())
        left = held | lasting
        return _Aftermath(
            raised=raised,
            leftovers=[
                resources.symptom(resource, names, bool(raised) and resource not in lasting)
                for resource, names in left.items()
            ],
            lasting=list(lasting),
            miscounts=miscounts,
            norm=Norm({resource: len(names) for resource, names in left.items()}, cleaned),
        )

    def _list_allocations(self, taker: TurnTaker) -> list[Request]:
        self._call(faults.call_surveying)
        requests = faults.take_requests()
        if len(requests) == faults.MOST_REQUESTS:
            self._note(f"Only the first {len(requests):,} allocations were listed.")
        frames_of, earlier, allocations = cache(AddressBook().frames), Counter[int](), []
        for key, nbytes, python_stack, native_stack in requests:
            frames = ((taker.code_seen.get(code), offset) for code, offset in python_stack)
            is_cleanup = any(code and taker.is_cleanup(code, offset) for code, offset in frames)
            if nbytes and not is_cleanup:
                allocations.append(Request(key, earlier[key], nbytes, frames_of(native_stack)))
            earlier[key] += 1
        return allocations

    def _hook_allocators(self) -> None:
        audited = self._audited
        ranges = {
            path: span for path, span in loaded_ranges().items() if audited.owns_library(path)
        }
        TRACKER.unhook_malloc()  # its hook would lead every library to the one for this code alone
        faults.hook_allocators(list(ranges.values()))
        self._hooking.start()
        self._hooking.stop()

        imports = imports_of(faults.MALLOC_HOOKS) if ranges else {}
        own = [(name, slot) for name in imports for slot in imports[name] if slot.library in ranges]
        if own:
            for slot in imports_of(["free"])["free"]:
                slot.insert(faults.FREE_HOOK)
        for name, slot in own:
            slot.insert(faults.MALLOC_HOOKS[name])

    def _note(self, note: str) -> None:
        self._notes[note] = None


def _hook_allocator(library: Library) -> None:
    """For good, since this is a child process."""
    insert(library.allocator.slots(), faults.ALLOCATOR_HOOKS[library.package], ExitStack())


def _plainly(
    function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> object:
    return function(*args, **kwargs)
