"""The call under audit: its arguments, its callbacks, and whose code it is."""

import _ctypes
import copy
import ctypes
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from tensorscope._native.linux.guard import faults
from tensorscope.adapters.base.stored import base_classes, is_instance, names_in, stored_attributes
from tensorscope.capture.tracking.sites import is_users
from tensorscope.sanitize.audit.cleanup_methods import CleanupMethod
from tensorscope.sanitize.libraries import AddressBook
from tensorscope.sanitize.shared import is_shared

PADDING = 2**20  # more references than any audit can take away

_MOST_ITEMS = 32  # to watch in each container
_MOST_FUNCTIONS = 32  # whose variables are watched
_DRIVEN_METHODS = ("__call__", "__iter__", "__next__", "__getitem__", "__len__", "__array__")


class Call:
    def __init__(
        self,
        function: Callable[..., object],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        cleanup: Sequence[CleanupMethod],
        names: Sequence[str],
    ) -> None:
        self.function, self.args, self.kwargs, self.cleanup = function, args, kwargs, cleanup
        target = _unwrapped(function)
        name: str = getattr(target, "__qualname__", type(target).__qualname__)
        self.name = name.rpartition(">.")[2]
        self.labels = [*(names or _parameter_names(function, len(args))), *kwargs]
        self.arguments = [*args, *kwargs.values()]

        # What the caller handed over, by label; and with it what the user's function mentions.
        self.given = [*zip(self.labels, self.arguments, strict=True), *_bound_values(function)]
        named = named_values(target) if _is_users_function(target) else []
        near = _with_parts([*self.given, *named])
        further = list(_named_by_helpers(target))
        self.watched = _watchable([*near, *further])

        self.own_code = _code_of([target], ["__call__"])
        self.given_callbacks = _code_of(dict(_with_parts(self.given)).values(), _DRIVEN_METHODS)
        self.callbacks = _code_of((value for _, value in near), _DRIVEN_METHODS)

        self._home = _home_of(target)
        self._extensions = _users_extensions([*sys.modules.values(), *dict(further).values()])

    def owns_source(self, file: str) -> bool:
        return is_users(file) or self._is_at_home(file)

    def owns_library(self, path: str) -> bool:
        return self._is_at_home(path) or path in self._extensions

    def _is_at_home(self, path: str) -> bool:
        return bool(self._home and path.startswith(self._home))


class Replays:
    """Stands in for arguments that are generators, which one call would use up."""

    def __init__(self, audited: Call) -> None:
        self._audited = audited
        self._recordings = {
            id(value): itertools.tee(value, 1)[0]
            for value in audited.arguments
            if _is_one_shot(value)
        }
        # All that were ever handed out, by label, so that their references can be counted.
        self.issued: dict[str, list[object]] = {}

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        audited = self._audited
        values = list(map(self._fresh, audited.labels, audited.arguments))
        count = len(audited.args)
        return tuple(values[:count]), dict(zip(audited.kwargs, values[count:], strict=True))

    def _fresh(self, label: str, value: object) -> object:
        if id(value) not in self._recordings:
            return value
        generator = replay(copy.copy(self._recordings[id(value)]), label)
        faults.add_references(generator, PADDING)
        self.issued.setdefault(label, []).append(generator)
        return generator


def replay(items: Iterator[object], label: str) -> Iterator[object]:
    """The label is there to be read from its frame."""
    for item in items:  # noqa: UP028 - a fault could not be injected into `yield from`
        yield item


def _is_one_shot(value: object) -> bool:
    return type(value).__module__ in ("builtins", "itertools") and isinstance(value, Iterator)


def named_values(function: object) -> list[tuple[str, object]]:
    """The globals and enclosed variables that a Python function mentions."""
    if not isinstance(function, FunctionType):
        return []
    code, names = function.__code__, function.__globals__
    found = [(name, names[name]) for name in names_in(code) if name in names]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found.append((name, cell.cell_contents))
    return found


def _named_by_helpers(function: object) -> Iterator[tuple[str, object]]:
    """What the user's functions mention, from this one on to those that it names or decorates."""
    queue, seen = [function], {id(function)}
    for each in itertools.islice(queue, _MOST_FUNCTIONS):
        named = named_values(each) if _is_users_function(each) else []
        yield from named
        for value in (stored_attributes(each).get("__wrapped__"), *dict(named).values()):
            is_decorated = "__wrapped__" in stored_attributes(value)
            if (is_decorated or _is_users_function(value)) and id(value) not in seen:
                seen.add(id(value))
                queue.append(value)


def _is_users_function(value: object) -> bool:
    return isinstance(value, FunctionType) and is_users(value.__code__.co_filename)


def _unwrapped(function: object) -> Any:
    while type(function) in (partial, MethodType):
        function = function.func if isinstance(function, partial) else function.__func__  # type: ignore[attr-defined]
    return function


def _bound_values(function: object) -> Iterator[tuple[str, object]]:
    if isinstance(function, partial):
        yield from ((f"partial.args[{i}]", value) for i, value in enumerate(function.args))
        yield from function.keywords.items()
        yield from _bound_values(function.func)
    elif isinstance(function, MethodType | BuiltinMethodType):
        if not isinstance(function.__self__, ModuleType | type | None):
            yield "self", function.__self__
    elif not isinstance(function, FunctionType | type):
        yield "self", function


def _parameter_names(function: Callable[..., object], count: int) -> list[str]:
    names = [f"args[{index}]" for index in range(count)]
    with suppress(TypeError, ValueError):  # Many native functions have no signature.
        parameters = list(inspect.signature(function).parameters.values())
        for index, parameter in enumerate(parameters[:count]):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                names[index] = parameter.name
    return names


def _with_parts(values: Sequence[tuple[str, object]]) -> list[tuple[str, object]]:
    parts = [part for label, value in values for part in _parts(label, value)]
    return [*values, *parts, *(part for label, value in parts for part in _parts(label, value))]


def _parts(label: str, value: Any) -> Iterator[tuple[str, object]]:
    parts: Iterator[tuple[str, object]]
    if type(value) in (list, tuple):
        parts = ((f"{label}[{index}]", item) for index, item in enumerate(value))
    elif type(value) is dict:
        parts = (
            (f"{label}[{key!r}]", item) for key, item in value.items() if type(key) in (str, int)
        )
    elif is_instance(value, ModuleType) or is_instance(value, type):
        parts = iter(())
    else:
        attributes = stored_attributes(value).items()
        parts = ((f"{label}.{name}", item) for name, item in attributes if str(name)[:1] != "_")
    return itertools.islice(parts, _MOST_ITEMS)


def _watchable(values: Iterable[tuple[str, object]]) -> dict[str, object]:
    """Each object under its first label."""
    watched: dict[str, object] = {}
    seen = set()
    for label, value in values:
        if not (is_shared(value) or is_instance(value, ModuleType) or id(value) in seen):
            seen.add(id(value))
            watched[f"{label} #{len(seen)}" if label in watched else label] = value
    return watched


def _code_of(values: Iterable[object], methods: Sequence[str]) -> frozenset[CodeType]:
    """Of those that are functions, and of these methods of the others."""
    candidates = []
    for value in map(_unwrapped, values):
        stored = (vars(cls).get(name) for cls in base_classes(type(value)) for name in methods)
        candidates += [value, *stored]
    return frozenset(each.__code__ for each in candidates if type(each) is FunctionType)


def _home_of(function: object) -> str | None:
    """The folder of its package, or the file of its module or library."""
    if isinstance(function, _ctypes.CFuncPtr):
        frame = AddressBook().frame_at(ctypes.cast(function, ctypes.c_void_p).value or 0)
        return frame.library if frame else None
    owner = getattr(function, "__self__", function)
    if isinstance(owner, ModuleType) and "." not in owner.__name__:
        module: object = owner  # It need not be in sys.modules.
    else:
        definers = function, getattr(function, "__objclass__", None), type(owner)
        name = next(filter(None, (getattr(each, "__module__", None) for each in definers)), "")
        module = sys.modules.get(name.partition(".")[0])
    file: str = stored_attributes(module).get("__file__") or ""
    return os.path.dirname(file) + os.sep if f"{os.sep}__init__." in file else file


def _users_extensions(values: Iterable[object]) -> frozenset[str]:
    """The files of the extension modules that are not installed, so presumably the user's own."""
    modules = (value for value in values if is_instance(value, ModuleType))
    files = (stored_attributes(module).get("__file__") for module in modules)
    return frozenset(f for f in files if type(f) is str and f.endswith(".so") and is_users(f))
