"""NumPy's default memory handler."""

from __future__ import annotations

from tensorscope._native.track.numpy_handler import handler_slots
from tensorscope._native.track.slots import Slot
from tensorscope.adapters.base.allocator import loaded
from tensorscope.adapters.numpy.heap import array_reader
from tensorscope.errors import UnsupportedError

LIBRARY = "numpy"

_CORES = ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath")  # NumPy 2, NumPy 1


def is_loaded() -> bool:
    return loaded("numpy", "empty") is not None


def slots() -> dict[str, list[Slot]]:
    for core in _CORES:
        if (api := loaded(core, "_ARRAY_API")) is not None:
            return {name: [slot] for name, slot in handler_slots(api).items()}
    raise UnsupportedError("its C API was not found")


def allocate(nbytes: int) -> object:
    return loaded("numpy", "empty")(nbytes, "uint8")


def array_type() -> type:
    """`ndarray`, if native code may read its fields."""
    try:
        array_reader()
    except TypeError as error:
        raise UnsupportedError(str(error)) from None
    ndarray: type = loaded("numpy", "ndarray")
    return ndarray
