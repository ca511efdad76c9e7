"""Where the operation that is running was called from."""

import os.path
import sys
from functools import cache
from types import FrameType

from tensorscope.adapters.base.operations import Spot

_OWN_FOLDER = os.path.dirname(__file__) + os.sep


@cache
def _inner_folders() -> tuple[str, str]:
    return os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep, _OWN_FOLDER


def calling_frame() -> FrameType:
    """The innermost that is neither torch's nor ours."""
    frame, folders = sys._getframe(1), _inner_folders()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(folders):
        frame = frame.f_back
    return frame


def spot_of(frame: FrameType) -> Spot:
    return Spot(frame.f_code, frame.f_lasti, frame.f_code.co_filename)
