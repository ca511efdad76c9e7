"""The caching allocators of torch's devices. Nothing here initialises a device."""

from collections.abc import Iterator
from typing import Any

from tensorscope.adapters.base.stored import imported
from tensorscope.model.graph import DeviceTotals

# MPS cannot be asked whether it has started, so a tensor on it is taken as the proof.
_has_seen_mps = False


def note_device(device: str) -> None:
    global _has_seen_mps
    _has_seen_mps |= device.startswith("mps")


def totals() -> Iterator[DeviceTotals]:
    for name, module in _started():
        if name == "mps":
            allocated = module.current_allocated_memory()
            yield DeviceTotals("mps:0", allocated, module.driver_allocated_memory())
            continue
        for index in range(module.device_count()):
            if reserved := module.memory_reserved(index):
                yield DeviceTotals(f"{name}:{index}", module.memory_allocated(index), reserved)


def empty_caches() -> None:
    for _, module in _started():
        module.empty_cache()


def _started() -> Iterator[tuple[str, Any]]:
    for name in ("cuda", "xpu"):
        module = imported(f"torch.{name}")
        # XPU has had these figures since torch 2.5.
        if hasattr(module, "memory_reserved") and module.is_initialized():
            yield name, module
    if _has_seen_mps and imported("torch.backends.mps").is_built():
        yield "mps", imported("torch.mps")
