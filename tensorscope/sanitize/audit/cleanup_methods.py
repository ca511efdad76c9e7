"""The methods that the user names as cleanup, and how often each instance has had them run."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorscope.adapters.base.stored import class_attribute, type_name
from tensorscope.errors import UsageError
from tensorscope.sanitize.audit.messages import Symptom

_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class CleanupMethod(NamedTuple):
    cls: type
    name: str

    def __str__(self) -> str:
        return f"{type_name(self.cls)}.{self.name}"


def resolve(names: Iterable[str]) -> list[CleanupMethod]:
    """A name stands for every class that has it, since a notebook redefines its classes."""
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, Iterable):
        raise UsageError('cleanup must be a list of names such as "Loader.close".')
    return list(dict.fromkeys(method for name in names for method in _methods_named(name)))


def _methods_named(text: object) -> list[CleanupMethod]:
    parts = text.split(".") if isinstance(text, str) else []
    if len(parts) < 2 or not all(part.isidentifier() for part in parts[-2:]):
        raise UsageError(f'A cleanup method is named like "Loader.close", not {text!r}.')
    class_name, name = parts[-2:]
    classes = [cls for cls in _family_of(object) if type_name(cls) == class_name]
    if not classes:
        raise UsageError(f"There is no class named {class_name!r}.")
    if not (classes := [cls for cls in classes if hasattr(class_attribute(cls, name), "__get__")]):
        raise UsageError(f"{class_name} has no method named {name!r}.")
    if not (classes := [cls for cls in classes if _takes_an_instance(class_attribute(cls, name))]):
        raise UsageError(f"Cleanup is counted for each instance, and {text} is no instance method.")
    if not (classes := [cls for cls in classes if not cls.__flags__ & _IMMUTABLE_TYPE]):
        raise UsageError(f"Calls of {text} cannot be counted, for its class is a native one.")
    return [CleanupMethod(cls, name) for cls in classes]


def _takes_an_instance(method: object) -> bool:
    return not (isinstance(method, staticmethod | classmethod) or inspect.isdatadescriptor(method))


def _family_of(ancestor: type) -> Iterable[type]:
    found: dict[int, type] = {}
    waiting = [ancestor]
    while waiting:
        if id(cls := waiting.pop()) not in found:
            found[id(cls)] = cls
            waiting += type.__subclasses__(cls)
    return found.values()


@dataclass(slots=True)
class _Life:
    is_built: bool = False  # during this call, and to the end of `__init__`
    is_building: bool = False
    cleanups: int = 0


class CleanupCounter:
    """Wraps the method for good, so it is for a child process. It keeps no instance alive."""

    def __init__(self, method: CleanupMethod) -> None:
        self._method = method
        self._lives: list[_Life] = []
        self._by_id: dict[int, _Life] = {}
        cls, name = method
        clean = class_attribute(cls, name)
        # An `__init__` need not call that of its base.
        for heir in _family_of(cls):
            is_own = "__init__" in vars(heir) and not heir.__flags__ & _IMMUTABLE_TYPE
            if heir is cls or (is_own and class_attribute(heir, name) is clean):
                self._watch_building(heir)

        @functools.wraps(clean)
        def counting_cleanup(instance: object, /, *args: Any, **kwargs: Any) -> Any:
            (self._by_id.get(id(instance)) or self._begin(instance)).cleanups += 1
            return clean.__get__(instance, type(instance))(*args, **kwargs)

        type.__setattr__(cls, name, counting_cleanup)

    def _watch_building(self, cls: type) -> None:
        build = class_attribute(cls, "__init__")

        @functools.wraps(build)
        def counting_init(instance: object, /, *args: Any, **kwargs: Any) -> None:
            life = self._by_id.get(id(instance))
            if not (life and life.is_building):
                life = self._begin(instance)
            was_building, life.is_building = life.is_building, True
            try:
                if build is not object.__init__:
                    build(instance, *args, **kwargs)
            finally:
                life.is_building = was_building
            life.is_built = True

        type.__setattr__(cls, "__init__", counting_init)

    def reset(self) -> None:
        self._lives.clear()
        self._by_id.clear()

    def cleaned(self, candidates: Iterable[object]) -> frozenset[int]:
        """The addresses of those that this call has cleaned up."""
        return frozenset(self._by_id.keys() & map(id, candidates))

    def excuse(self, result: object) -> None:
        """What a function returns is its caller's to clean up."""
        for value in result if type(result) in (tuple, list) else [result]:  # type: ignore[attr-defined]
            if life := self._by_id.get(id(value)):
                life.cleanups = life.cleanups or 1

    def symptoms(self, owed: frozenset[int]) -> Iterator[Symptom]:
        """Cleanup is owed to what this call built, and to the older instances given here."""
        runs = Counter(life.cleanups for life in self._lives if life.is_built or life.cleanups)
        method = f"`{self._method}`"
        if skipped := runs[0] + len(owed - self._by_id.keys()):
            instances = "" if skipped == 1 else f", on {skipped:,} instances"
            advice = "Call it from `finally`, or use `with`."
            yield Symptom(
                "skipped-cleanup", method, f"never runs {method}{instances}", advice, skipped
            )
        if (most := max(runs, default=0)) > 1:
            times = "twice" if most == 2 else f"{most:,} times"
            predicate = f"runs {method} {times} on one instance"
            yield Symptom(
                "skipped-cleanup", f"{method} again", predicate, "Give it one caller.", most
            )

    def _begin(self, instance: object) -> _Life:
        life = self._by_id[id(instance)] = _Life()
        self._lives.append(life)
        return life
