"""Read what objects have stored, without running a property, `__getattr__` or a metaclass."""

import sys
from collections.abc import Callable, Mapping
from types import CodeType, ModuleType, WrapperDescriptorType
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
    return type(class_attribute(cls, "__setattr__")) is not WrapperDescriptorType


def imported(name: str) -> Any:
    """The module if the process has imported it, or None. A lazy module stays unloaded."""
    module = sys.modules.get(name)
    if not is_instance(module, ModuleType) or type_name(type(module)) == "_LazyModule":
        return None
    return module


def is_being_imported(module: str) -> bool:
    return bool(stored_attributes(loaded(module, "__spec__")).get("_initializing"))


def getter(base: type, name: str) -> Callable[[Any], Any]:
    """The function behind a class's own property, which a subclass cannot override."""
    get: Callable[[Any], Any] = class_attribute(base, name).__get__
    return get


def loaded(module: str, name: str) -> Any:
    """A module's global, or None. Neither an import nor a lazy module's `__getattr__` is run."""
    return stored_attributes(imported(module)).get(name)


def class_attribute(cls: type, name: str, default: object = None) -> Any:
    tables = map(own_members, base_classes(cls))
    return next((table[name] for table in tables if name in table), default)


def names_in(code: CodeType) -> dict[str, None]:
    """The globals and attributes that code mentions, its lambdas and comprehensions included."""
    names = dict.fromkeys(code.co_names)
    for constant in code.co_consts:
        if type(constant) is CodeType:
            names |= names_in(constant)
    return names
