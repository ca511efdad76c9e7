from types import CodeType, FrameType
from typing import Any

from tensorscope._native.heap.walk import Walk

class CollectorPause:
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

class Interpreter:
    threads: list[tuple[int, int, list[tuple[int, CodeType, int]]]]
    exit_callbacks: int
    complete: bool
    watched_refcount: int
    lent: dict[int, int]
    def __init__(
        self,
        walk: Walk,
        lending: tuple[tuple[type, int], ...] = (),
        read_internals: bool = True,
        starts: list[object] | None = None,
    ) -> None: ...

def tracked_instances(base: type) -> list[Any]: ...
def calling_scopes() -> list[tuple[str, dict[str, Any], dict[str, Any]]]: ...
def frame_locals(frame: FrameType) -> dict[str, Any]: ...
