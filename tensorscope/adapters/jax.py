"""JAX. A jitted function shows its closure to the collector, so only arrays need help."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from tensorscope.adapters.numpy import describe_layout
from tensorscope.adapters.protocol import Adapter, Reader
from tensorscope.model.graph import Kind, Role


class JaxAdapter(Adapter):
    library = "JAX"
    module = "jax._src.array"

    def readers(self) -> Mapping[type, Reader]:
        return {sys.modules[self.module].ArrayImpl: self._read_array}

    def _read_array(self, node: int, array: Any) -> None:
        detail = describe_layout(str(array.aval.dtype), array.aval.shape)
        self.scene.heap.describe(node, Kind("jax.Array", Role.ARRAY, detail), True)
        # A donated array keeps its size but not its memory.
        if array.is_deleted():
            return
        # addressable_shards would cache new objects in the array.
        for shard in array._arrays:
            (device,) = shard.sharding.device_set
            name = "cpu" if device.platform == "cpu" else _gpu_name(device)
            address, nbytes = shard.unsafe_buffer_pointer(), shard.on_device_size_in_bytes()
            self.scene.claim(node, name, address, nbytes, "jax", exact=True)


def _gpu_name(device: Any) -> str:
    platform = "cuda" if device.platform == "gpu" else device.platform
    return f"{platform}:{device.local_hardware_id}"
