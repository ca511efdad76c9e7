"""What `tensorscope run` has a notebook's kernel do between cells."""

from tensorscope.adapters.ipython.shell import active_shell
from tensorscope.api.looking import snapshot
from tensorscope.capture.tracking import DEFAULT_MIN_BYTES, Recording
from tensorscope.capture.tracking.cell_hooks import CellHooks


def start_tracking() -> None:
    """As `%track on` does, but the extension stays the notebook's own to load."""
    CellHooks(active_shell(), Recording(DEFAULT_MIN_BYTES, native=True), in_cell=False)


def save_snapshot(path: str, is_last: bool) -> None:
    snapshot(deep=None if is_last else False).save(path)
