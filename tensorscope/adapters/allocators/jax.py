"""JAX's live arrays, each of which carries the traceback of its creation."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

from tensorscope.adapters.allocators.protocol import Frame, Record, loaded

LIBRARY = "jax"


class _Identity:
    """Equal for the same array, and to no successor at its address. Keeps nothing alive."""

    def __init__(self, array: object) -> None:
        self._id, self._array = id(array), weakref.ref(array)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._array() is other._array() is not None


def records(min_bytes: int) -> Iterator[Record]:
    # `jax.live_arrays()` would start a backend, and with it perhaps a GPU.
    backends = loaded("jax._src.xla_bridge", "_backends") or {}
    for backend in list(backends.values()):
        for array in backend.live_arrays():
            if array.is_deleted() or (traceback := array.traceback) is None:
                continue
            for shard in array._arrays:
                if (nbytes := shard.on_device_size_in_bytes()) >= max(min_bytes, 1):
                    yield Record(
                        _device_of(shard),
                        shard.unsafe_buffer_pointer(),
                        nbytes,
                        _Identity(array),
                        partial(_stack, traceback),
                    )


def _device_of(shard: Any) -> str:
    (device,) = shard.sharding.device_set
    if device.platform == "cpu":
        return "cpu"
    return f"{'cuda' if device.platform == 'gpu' else device.platform}:{device.local_hardware_id}"


def _stack(traceback: Any) -> list[Frame]:
    frames = [Frame(f.file_name, f.line_num, f.function_name) for f in traceback.frames]
    # The innermost frames are always the same dispatcher; the one that was called says more.
    package = loaded("jax", "__path__")[0]
    inside = 0
    while inside < len(frames) and frames[inside].file.startswith(package):
        inside += 1
    return frames[max(inside - 1, 0) :]
