"""What each library does with an in-place write, worked out without making it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from traceback import walk_tb
from typing import Any

from tensorscope.adapters import jax, primitives, scipy, xarray
from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.base.stored import imported, type_name
from tensorscope.adapters.base.versions import title_of
from tensorscope.adapters.base.writes import Exclusive, Target
from tensorscope.adapters.numpy import buffers
from tensorscope.adapters.numpy import writes as numpy
from tensorscope.adapters.pandas import writes as pandas
from tensorscope.adapters.polars import writes as polars
from tensorscope.adapters.torch import backward
from tensorscope.adapters.torch.writes import functions as torch
from tensorscope.adapters.torch.writes import target as torch_target
from tensorscope.errors import UnsupportedError

# A library is asked only once the module named here, one of its last, has been imported.
_NUMPY, _TORCH = "numpy.dtypes", "torch.optim"
_ARRAY_LIBRARIES = ((_NUMPY, numpy), (_TORCH, torch))
_RULED_LIBRARIES = ("jax", "numpy", "pandas", "polars", "scipy", "torch", "xarray")
_TARGETS = (
    (_NUMPY, numpy.target_for),
    (_NUMPY, buffers.target_for),
    (_TORCH, torch_target.target_for),
    ("pandas.core.api", pandas.target_for),
    ("scipy.sparse._base", scipy.target_for),
    ("xarray.core.dataset", xarray.target_for),
    ("polars.dataframe.frame", polars.target_for),
    ("jax._src.array", jax.target_for),
    ("tensorscope.tensor", primitives.target_for),
)


def target_for(value: Any) -> Target | None:
    found = (make(value) for module, make in _TARGETS if imported(module))
    return next((target for target in found if target is not None), None)


def describe_failure(error: BaseException) -> str:
    """A note on an exception that came out of these rules, with the library that they are for."""
    if isinstance(error, UnsupportedError):
        return str(error)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    rules = [name.removeprefix("tensorscope.adapters.").partition(".")[0] for name in modules]
    library = next((name for name in rules if name in _RULED_LIBRARIES), "tensorscope")
    return f"The rules for {title_of(library)} failed with {type_name(type(error))}."


def _array_libraries() -> list[Any]:
    return [library for module, library in _ARRAY_LIBRARIES if imported(module)]


def is_library_function(function: Any) -> bool:
    """Whether it is NumPy's or torch's own, so that `out=` and `inplace=` mean the usual."""
    return any(library.defines(function) for library in _array_libraries())


def writes_first_argument(function: Any, keywords: dict[str, object]) -> bool:
    return any(library.writes_first_argument(function, keywords) for library in _array_libraries())


def updates_state(function: Any, arguments: dict[str, object]) -> bool:
    """Whether a call may change weights or statistics, though it only seems to read them."""
    return imported(_TORCH) is not None and torch.updates_state(function, arguments)


def exclusive(value: Any) -> Exclusive | None:
    """A proof by counts alone that nothing but this object can see its memory."""
    return next(filter(None, (library.exclusive(value) for library in _array_libraries())), None)


def unobserved() -> AbstractContextManager[object]:
    """The context for arithmetic on samples, which none of the user's modes may see."""
    return torch.unobserved() if imported(_TORCH) else nullcontext()


def gradient_mode(function: Any) -> AbstractContextManager[object] | None:
    """The context that `with function():` enters, if all it does is switch autograd."""
    return torch.gradient_mode(function) if imported(_TORCH) else None


def backward_callbacks(scene: Scene) -> list[tuple[int, object]]:
    """What a later backward() may call, each with the node of the graph that holds it."""
    return backward.callbacks(scene) if imported(_TORCH) else []


def member_of(value: Any, key: object, *, is_item: bool) -> Any:
    """A child that a library's container stores under this name or index. Raises LookupError."""
    if imported(_TORCH):
        return torch.member_of(value, key, is_item=is_item)
    raise LookupError(key)


def is_library_setter(method: Any) -> bool:
    """Whether it is the `__setattr__` or `__setitem__` of a container that `member_of` knows."""
    return imported(_TORCH) is not None and torch.is_setter(method)
