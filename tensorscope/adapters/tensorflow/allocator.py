"""TensorFlow's CPU allocator.

It is a C++ object, whose class depends on the processor: with oneDNN, large buffers come from a
pool and never reach malloc. So the hooks go into that object's vtable. Which entry is which is
learned from the vtable of the base class, whose overloads have exported names.
"""

import ctypes
import os
import weakref
from collections.abc import Sequence

from tensorscope._native.heap.memory import Memory
from tensorscope._native.track.slots import Slot
from tensorscope.adapters.base.allocator import Allocator
from tensorscope.adapters.tensorflow.counts import owner_counts
from tensorscope.adapters.tensorflow.pool import arena
from tensorscope.errors import UnsupportedError

try:
    from tensorscope._native.linux import import_slots as _elf
except ImportError:
    _elf = None  # type: ignore[assignment]

_BASE = "_ZN3tsl9Allocator"
# The overloads that the base class defines. Older versions have only the first two.
_OVERLOADS = {
    "alloc with attributes": "11AllocateRawEmmRKNS_20AllocationAttributesE",
    "sized free": "13DeallocateRawEPvmm",
    "new": "21AllocateRawAlignedNewEmm",
    "new with attributes": "21AllocateRawAlignedNewEmmRKNS_20AllocationAttributesE",
    "delete": "26DeallocateRawAlignedDeleteEPvmm",
}
# Each of these is abstract, and is declared just before one of its overloads.
_ABSTRACT = {"alloc": "alloc with attributes", "free": "sized free"}
_VTABLE_HEADER = 2
_VTABLE_WORDS = 14
_UINT8 = 4


def slots() -> dict[str, Sequence[Slot]]:
    library, memory = _framework(), Memory()
    base = memory.words(_address(library, "_ZTVN3tsl9AllocatorE"), _VTABLE_WORDS)[_VTABLE_HEADER:]
    found = {name: _address(library, _BASE + symbol) for name, symbol in _OVERLOADS.items()}
    if any(address and base.count(address) != 1 for address in found.values()):
        raise UnsupportedError("its allocator is not laid out as expected")
    entries = {name: base.index(address) for name, address in found.items() if address}
    entries |= {name: entries[overload] - 1 for name, overload in _ABSTRACT.items()}
    if len({base[entries[name]] for name in _ABSTRACT}) != 1:  # both are __cxa_pure_virtual
        raise UnsupportedError("its allocator is not laid out as expected")

    get_allocator = library["_ZN3tsl18cpu_allocator_baseEv"]
    get_allocator.restype = ctypes.c_void_p
    allocator = get_allocator()
    hooked: dict[str, Sequence[Slot]] = {
        name: [_elf.method_slot(allocator, index)] for name, index in entries.items()
    }
    # Without this one, what TensorFlow's own threads allocate has a cell but no line.
    if calls := _elf.import_slots("TFE_Execute", "pywrap_tensorflow"):
        hooked["execute"] = calls
    return hooked


def allocate(nbytes: int) -> object:
    """Through the C API, which needs no eager context."""
    library = _framework()
    new, delete = library["TF_AllocateTensor"], library["TF_DeleteTensor"]
    new.restype = ctypes.c_void_p
    shape = (ctypes.c_int64 * 1)(nbytes)
    tensor = new(_UINT8, shape, 1, ctypes.c_size_t(nbytes))
    weakref.finalize(shape, delete, ctypes.c_void_p(tensor))
    return shape


def _framework() -> ctypes.CDLL:
    if _elf is None:
        raise UnsupportedError("that needs Linux")
    for path, *_ in _elf.loaded_libraries():
        if os.path.basename(path).startswith("libtensorflow_framework."):
            return ctypes.CDLL(path, os.RTLD_LAZY | os.RTLD_NOLOAD)
    raise UnsupportedError("this build has no libtensorflow_framework")


def _address(library: ctypes.CDLL, symbol: str) -> int:
    """0 if there is no such symbol."""
    return ctypes.cast(getattr(library, symbol, 0), ctypes.c_void_p).value or 0


ALLOCATOR = Allocator(
    slots,
    allocate,
    hooked_files=("/libtensorflow_framework.",),
    gives_only_buffers=False,  # tf.data keeps its elements in tensors that Python never sees
    owner_counts=owner_counts,
    arena=arena,
)
