"""NumPy's default memory handler."""

from tensorscope._native.track.numpy_handler import handler_slots
from tensorscope._native.track.slots import Slot
from tensorscope.adapters.base.allocator import Allocator
from tensorscope.adapters.base.stored import loaded
from tensorscope.adapters.numpy.heap import array_reader
from tensorscope.errors import UnsupportedError

_CORES = ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath")  # NumPy 2, NumPy 1


def slots() -> dict[str, list[Slot]]:
    for core in _CORES:
        if (api := loaded(core, "_ARRAY_API")) is not None:
            return {name: [slot] for name, slot in handler_slots(api).items()}
    raise UnsupportedError("its C API was not found")


def allocate(nbytes: int) -> object:
    return loaded("numpy", "empty")(nbytes, "uint8")


def array_type() -> type | None:
    _, notes = array_reader()
    return None if notes else loaded("numpy", "ndarray")


ALLOCATOR = Allocator(
    slots, allocate, array_type, is_seen_by_tracemalloc=True, hooked_files=("/_multiarray_umath.",)
)
