"""NumPy's functions and methods: which of them write, and to which argument."""

import mmap
import sys
import types
from functools import partial
from typing import Any

from tensorscope._native.heap.memory import words_of
from tensorscope.adapters.base.pointers import WORD, reader_of
from tensorscope.adapters.base.samples import is_scalar
from tensorscope.adapters.base.stored import getter, imported, is_instance
from tensorscope.adapters.base.writes import (
    Copy,
    Exclusive,
    Moorings,
    Target,
    WriteRules,
    positional_parameters,
)
from tensorscope.adapters.numpy.buffers import BufferTarget
from tensorscope.adapters.numpy.writes import MUTATORS, WRITEABLE, ArrayTarget, is_ndarray, is_ufunc

_FUNCTIONS = ("copyto", "put", "place", "putmask", "fill_diagonal", "put_along_axis")
# Where `out` comes among the arguments of the functions that may have no signature.
_OUT_POSITIONS = {
    **dict.fromkeys(("dot", "concatenate", "random", "standard_normal"), 2),
    **dict.fromkeys(("reduce", "accumulate"), 3),
    "reduceat": 4,
}


def target_for(value: Any) -> Target | None:
    if type(value) is bytearray or type(value) is memoryview:
        return BufferTarget(value)
    return ArrayTarget.of(value) if is_ndarray(value) else None


def _may_be_array(owner: Target | None) -> bool:
    return owner is None or not owner.outranks_numpy


def parameters_of(function: Any) -> list[str] | None:
    if is_ufunc(function):  # asking for its signature would store that
        return ["x"] * function.nin + ["out"] * function.nout
    position = _OUT_POSITIONS.get(getattr(function, "__name__", "")) if defines(function) else None
    if position is None or "out" in positional_parameters(function):
        return None
    return [*[""] * position, "out"]


def function_for(name: str, owner: Target | None) -> Any:
    numpy = sys.modules["numpy"]
    return vars(numpy).get(name) if _may_be_array(owner) and name in vars(numpy.ndarray) else None


def ones_like(sample: Any) -> Any:
    numpy = sys.modules["numpy"]
    return numpy.ones_like(sample) if is_scalar(sample) or type(sample) is numpy.ndarray else None


def defines(function: Any) -> bool:
    numpy = sys.modules["numpy"]
    return (
        is_ufunc(function)
        or _method_of(function, numpy.ufunc, *_generators()) is not None
        or (callable(function) and any(function is each for each in vars(numpy).values()))
    )


def writes_first_argument(function: Any, keywords: dict[str, object]) -> bool:
    numpy = sys.modules["numpy"]
    return (
        _method_of(function, numpy.ufunc) == "at"
        or _method_of(function, *_generators()) == "shuffle"
        or (function is numpy.nan_to_num and keywords.get("copy", True) is not True)
        or any(function is getattr(numpy, name) for name in _FUNCTIONS)
    )


def is_foreign(function: Any, target: Target) -> bool:
    if not defines(function):
        return False
    if isinstance(target, ArrayTarget):
        return not (target.is_ndarray or is_ufunc(function))
    return not isinstance(target, Copy)


def swaps_items(function: Any, target: Target) -> bool:
    """NumPy's shuffle takes whatever is not an ndarray for a list."""
    return _method_of(function, *_generators()) == "shuffle" and is_foreign(function, target)


def _generators() -> tuple[type, ...]:
    random = imported("numpy.random")
    return () if random is None else (random.Generator, random.RandomState)


def _method_of(function: Any, *classes: type) -> str | None:
    """Its name, if it is a bound method of an instance of one of these classes."""
    is_method = type(function) in (types.BuiltinMethodType, types.MethodType)
    is_theirs = is_method and any(type(function.__self__) is cls for cls in classes)
    return function.__name__ if is_theirs else None


def exclusive(array: Any) -> Exclusive | None:
    ndarray = sys.modules["numpy"].ndarray
    if type(array) is not ndarray or array.dtype.kind not in "biufc" or not array.flags.forc:
        return None
    # One reference to a base is the view's, and one the argument's.
    alone = array.base is None or (type(array.base) is ndarray and sys.getrefcount(array.base) == 2)
    owner = array if array.base is None else array.base
    if not (alone and owner.flags.owndata and array.flags.num & WRITEABLE):
        return None
    return Exclusive(ndarray, array.dtype, array.shape, array.nbytes)


def moorings_of(value: Any) -> Moorings | None:
    if type(value) is bytearray or type(value) is memoryview:
        view = memoryview(value)  # forbids resizing it
        return Moorings(view, beneath=None if view.obj is value else view.obj)
    if is_instance(value, mmap.mmap):
        return Moorings(value, [partial(getter(mmap.mmap, "closed"), value)])
    if not is_ndarray(value):
        return None
    ndarray = sys.modules["numpy"].ndarray
    if (base := getter(ndarray, "base")(value)) is not None:
        return Moorings(value, beneath=base)
    # `resize(refcheck=False)` and `__setstate__` free the memory of an array that is in use.
    word = words_of(value).index(ArrayTarget.of(value).layout.address, 2)
    size = partial(getter(ndarray, "nbytes"), value)
    return Moorings(value, [reader_of(id(value) + word * WORD), size])


RULES = WriteRules(
    target_for,
    is_mutator=lambda name, owner: _may_be_array(owner) and name in MUTATORS,
    defines=defines,
    parameters_of=parameters_of,
    function_for=function_for,
    writes_first_argument=writes_first_argument,
    is_foreign=is_foreign,
    swaps_items=swaps_items,
    moorings_of=moorings_of,
    ones_like=ones_like,
    exclusive=exclusive,
)
