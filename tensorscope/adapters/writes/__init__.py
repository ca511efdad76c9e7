"""What each library does with an in-place write, worked out without making it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tensorscope.adapters.stored import imported
from tensorscope.adapters.writes import immutable, numpy, pandas, primitives, scipy, torch, xarray
from tensorscope.adapters.writes.protocol import Exclusive, Target

# By the module that must have been imported.
_TARGETS = (
    ("numpy.dtypes", numpy.target_for),
    ("torch.optim", torch.target_for),
    ("pandas.core.api", pandas.target_for),
    ("scipy.sparse._base", scipy.target_for),
    ("xarray.core.dataset", xarray.target_for),
    ("polars.dataframe.frame", immutable.polars_target_for),
    ("jax._src.array", immutable.jax_target_for),
    ("tensorscope.tensor", primitives.target_for),
)
_MUTATORS = (("numpy.dtypes", numpy.written_argument), ("torch.optim", torch.written_argument))
_EXCLUSIVE = (("numpy.dtypes", numpy.exclusive), ("torch.optim", torch.exclusive))


def target_for(value: Any) -> Target | None:
    found = (make(value) for module, make in _TARGETS if imported(module))
    return next((target for target in found if target is not None), None)


def written_argument(owner: Any, name: str, function: Any) -> int | None:
    """The position of the argument that a library's function, or `owner`'s method, writes to."""
    found = (ask(owner, name, function) for module, ask in _MUTATORS if imported(module))
    return next((position for position in found if position is not None), None)


def exclusive(value: Any) -> Exclusive | None:
    """A proof by counts alone that nothing but this object can see its memory."""
    found = (ask(value) for module, ask in _EXCLUSIVE if imported(module))
    return next((each for each in found if each is not None), None)


def unobserved() -> AbstractContextManager[object]:
    """The context for arithmetic on samples, which none of the user's modes may see."""
    return torch.unobserved() if imported("torch.optim") else nullcontext()


def member_of(value: Any, key: object, *, is_item: bool) -> Any:
    """A child that a library's container stores under this name or index. Raises LookupError."""
    if imported("torch.optim"):
        return torch.member_of(value, key, is_item=is_item)
    raise LookupError(key)
