"""DLPack capsules: unconsumed ones, and those that NumPy keeps as an array's base."""

import datetime
import math
import struct
from collections.abc import Mapping
from typing import NamedTuple

from tensorscope._native.heap.memory import open_capsule
from tensorscope.adapters.base.devices import first_byte
from tensorscope.adapters.base.heap import HeapAdapter, Reader
from tensorscope.adapters.base.library import Library
from tensorscope.errors import UnsupportedError
from tensorscope.model.graph import Kind, Role


class _Offsets(NamedTuple):
    """Where a managed tensor keeps its parts, in words."""

    tensor: int
    context: int
    deleter: int


_LEGACY, _VERSIONED = _Offsets(0, 6, 7), _Offsets(4, 1, 2)
# A consumed capsule is renamed "used_...", and what it points to may be gone.
_OFFSETS = {
    b"dltensor": _LEGACY,
    b"numpy_dltensor": _LEGACY,
    b"dltensor_versioned": _VERSIONED,
    b"numpy_dltensor_versioned": _VERSIONED,
}
_DL_TENSOR = struct.Struct("QiiiBBHQQQ")
_MAJOR_VERSION = 1  # another may lay the tensor out differently
_MOST_AXES = 64
# Pinned memory is the host's. torch calls ROCm devices cuda too.
_HOST = (1, 3, 11)
_DEVICES = {2: "cuda", 4: "opencl", 7: "vulkan", 8: "mps", 10: "cuda", 13: "cuda", 14: "xpu"}


class DlpackAdapter(HeapAdapter):
    def readers(self) -> Mapping[type, Reader]:
        return {type(datetime.datetime_CAPI): self._read_capsule}

    def _read_capsule(self, node: int, capsule: object) -> None:
        label, address = open_capsule(capsule)
        offsets = _OFFSETS.get(label)
        if offsets is None:
            return
        scene = self.scene
        words = scene.memory.words(address, 10)
        if offsets is _VERSIONED and words[0] & 0xFFFFFFFF != _MAJOR_VERSION:
            raise UnsupportedError(
                f"A capsule of DLPack {words[0] & 0xFFFFFFFF} could not be read."
            )
        fields = _DL_TENSOR.unpack(struct.pack("6Q", *words[offsets.tensor : offsets.tensor + 6]))
        data, device_type, device_id, ndim, _, bits, lanes, shape, strides, offset = fields
        if not 0 <= ndim <= _MOST_AXES:
            raise ValueError("the capsule's tensor is damaged")
        name = _DEVICES.get(device_type, f"dlpack{device_type}")
        device = "cpu" if device_type in _HOST else f"{name}:{device_id}"
        itemsize = max(bits * lanes // 8, 1)
        sizes = self._signed(shape, ndim)
        nbytes = math.prod(sizes) * itemsize
        start = end = first_byte(device, data) + offset
        if strides and nbytes:
            for size, stride in zip(sizes, self._signed(strides, ndim), strict=True):
                start += min((size - 1) * stride, 0) * itemsize
                end += max((size - 1) * stride, 0) * itemsize
        end += itemsize if strides and nbytes else nbytes

        scene.heap.describe(node, Kind("DLPack capsule", Role.ARRAY, nbytes=max(nbytes, 1)), True)
        owner = scene.find_owner(words[offsets.context], device, start, words[offsets.deleter])
        scene.claim(node, device, start, end - start, "dlpack", exact=False, owner=owner)

    def _signed(self, address: int, count: int) -> tuple[int, ...]:
        words = self.scene.memory.words(address, count)
        return struct.unpack(f"{count}q", struct.pack(f"{count}Q", *words))


LIBRARY = Library("DLPack", "sys", heap=DlpackAdapter)
