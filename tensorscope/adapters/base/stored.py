"""Read what objects have stored, without running a property, `__getattr__` or a metaclass."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import ModuleType, WrapperDescriptorType
from typing import Any

from tensorscope._native.heap.labels import instance_attributes

type_name: Callable[[type], str] = vars(type)["__name__"].__get__
base_classes: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
own_members: Callable[[type], Mapping[str, Any]] = vars(type)["__dict__"].__get__


def stored_attributes(instance: object) -> dict[str, Any]:
    """An instance's own `__dict__`, or a copy of its attributes if it never had one."""
    return instance_attributes(instance)


def is_instance(value: object, base: type) -> bool:
    """Unlike `isinstance`, this ignores `__class__` and `__instancecheck__`."""
    return type.__subclasscheck__(base, type(value))


def has_own_setattr(cls: type) -> bool:
    tables = map(own_members, base_classes(cls))
    setter = next(table["__setattr__"] for table in tables if "__setattr__" in table)
    return type(setter) is not WrapperDescriptorType


def imported(name: str) -> Any:
    """The module if the process has imported it, or None. A lazy module stays unloaded."""
    module = sys.modules.get(name)
    if not is_instance(module, ModuleType) or type_name(type(module)) == "_LazyModule":
        return None
    return module


def getter(base: type, name: str) -> Callable[[Any], Any]:
    """The function behind a class's own property, which a subclass cannot override."""
    descriptor = next(
        table[name] for table in map(own_members, base_classes(base)) if name in table
    )
    get: Callable[[Any], Any] = descriptor.__get__
    return get
