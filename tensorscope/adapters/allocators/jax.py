"""JAX's live arrays, each of which carries the traceback of its creation."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from tensorscope.adapters.allocators.protocol import Frame, Record, loaded

LIBRARY = "jax"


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
                        hash(traceback),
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
