"""Devices whose pointers are handles to buffers, and not addresses of bytes."""

# Metal's and OpenCL's handles are small objects on the host's heap, which lie close together.
_HANDLE_DEVICES = ("mps", "opencl", "vulkan")
_RANGE = 1 << 40

# Handles are reused, so this grows only to the most that were alive at once.
_ranges: dict[int, int] = {}


def has_handles(device: str) -> bool:
    return device.startswith(_HANDLE_DEVICES)


def first_byte(device: str, pointer: int) -> int:
    """An address from which a buffer's bytes can be counted without running into another's."""
    if not pointer or not has_handles(device):
        return pointer
    return _ranges.setdefault(pointer, (len(_ranges) + 1) * _RANGE)
