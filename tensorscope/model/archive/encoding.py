"""The model's records as JSON, by field name, checked against their annotations.

Unknown fields are ignored and missing ones take their defaults, so a field that has a default can
be added to the model without a new version of the format.
"""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tensorscope.model.graph import Role

_Decoder = Callable[[Any], Any]
_LARGEST = 2**63 - 1
_ROLES = {role.value: role for role in Role}


def encode(value: Any) -> Any:
    """Records as dicts and tuples as lists, all the way down."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if _is_record(value):
        return {name: encode(getattr(value, name)) for name in field_types(value.__class__)}
    return [encode(item) for item in value]


def decode(cls: Any, data: object, /, **given: object) -> Any:
    """A record from its JSON, but for the `given` fields. Raises ValueError, naming the field."""
    data = _checked(dict, data)
    fields = given
    for name, annotation in field_types(cls).items():
        if name in given:
            continue
        if name in data:
            try:
                fields[name] = _decoder(annotation)(data[name])
            except ValueError as error:
                raise ValueError(f"in {name}, {error}") from None
        elif name in _required_fields(cls):
            raise ValueError(f"{name} is missing")
    return cls(**fields)


@cache
def field_types(cls: Any) -> Mapping[str, Any]:
    return get_type_hints(cls)


@cache
def _required_fields(cls: Any) -> frozenset[str]:
    parameters = inspect.signature(cls).parameters.values()
    return frozenset(each.name for each in parameters if each.default is each.empty)


def _is_record(class_or_instance: Any) -> bool:
    return dataclasses.is_dataclass(class_or_instance) or hasattr(class_or_instance, "_fields")


@cache
def _decoder(annotation: Any) -> _Decoder:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in (str, bool, float):
        return lambda data: _checked(annotation, data)
    if annotation is int:
        return _count
    if annotation is Role:
        return lambda data: _ROLES.get(_checked(str, data), Role.OBJECT)
    if origin is Literal:
        return lambda data: _one_of(arguments, data)
    if origin in (UnionType, Union) and arguments[1:] == (NoneType,):
        present = _decoder(arguments[0])
        return lambda data: None if data is None else present(data)
    if origin is tuple and arguments[1:] == (...,):
        item = _decoder(arguments[0])
        return lambda data: tuple(map(item, _checked(list, data)))
    if origin is Mapping and arguments[0] is Role:
        # What is said of an unknown role must not come to be said of every object.
        value = _decoder(arguments[1])
        return lambda data: {
            _ROLES[role]: value(each)
            for role, each in _checked(dict, data).items()
            if role in _ROLES
        }
    if _is_record(annotation):
        return lambda data: decode(annotation, data)
    raise TypeError(f"{annotation} has no saved form")


def _checked(expected: type[Any], data: object) -> Any:
    if type(data) is not expected:
        raise ValueError(f"expected {expected.__name__} but found {type(data).__name__}")
    return data


def _count(data: object) -> object:
    if not 0 <= _checked(int, data) <= _LARGEST:
        raise ValueError("a number is out of range")
    return data


def _one_of(choices: tuple[str, ...], data: object) -> object:
    if _checked(str, data) not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}")
    return data
