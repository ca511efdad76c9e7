"""What `tensorscope run` has a notebook's kernel do between cells."""

from tensorscope.adapters.ipython.shell import active_shell
from tensorscope.api.limiting import ArmedFuse, checked_size
from tensorscope.api.looking import snapshot
from tensorscope.capture import process
from tensorscope.capture.tracking import DEFAULT_MIN_BYTES, Recording
from tensorscope.capture.tracking.cell_hooks import CellHooks

_LEAST_CHANGE, _LEAST_SHARE = 5_000_000, 0.05

_resident_when_saved: int | None = None


def start_tracking() -> None:
    """As `%track on` does, but the extension stays the notebook's own to load."""
    CellHooks(active_shell(), Recording(DEFAULT_MIN_BYTES, native=True), in_cell=False)


def arm_fuse(size: int | None) -> None:
    ArmedFuse(checked_size(size), shell=active_shell())


def save_snapshot(path: str, is_last: bool) -> bool:
    """Returns whether it was worth taking."""
    global _resident_when_saved
    if _resident_when_saved is not None and not is_last:
        change = abs(process.resident_bytes() - _resident_when_saved)
        if change < max(_LEAST_CHANGE, _LEAST_SHARE * _resident_when_saved):
            return False
    snapshot(deep=None if is_last else False).save(path)
    _resident_when_saved = process.resident_bytes()
    return True
