"""Allocation tracking: the cell and line behind every buffer."""

from tensorscope.capture.tracking.first_seen import first_seen
from tensorscope.capture.tracking.recording import DEFAULT_MIN_BYTES, Recording
from tensorscope.capture.tracking.tracker import TRACKER

live_blocks = TRACKER.live_blocks
notes = TRACKER.notes
threshold = TRACKER.threshold

__all__ = [
    "DEFAULT_MIN_BYTES",
    "TRACKER",
    "Recording",
    "first_seen",
    "live_blocks",
    "notes",
    "threshold",
]
