from collections.abc import Callable, Iterable
from types import CodeType
from typing import Literal, TypeAlias

from tensorscope._native.linux.watch.traps import PageTraps
from tensorscope._native.watch.contents import Contents

Place: TypeAlias = tuple[str, int, CodeType | None, int, bool]

class Record:
    times: int
    ranges: list[tuple[int, int]]
    instruction: int

def merged(ranges: Iterable[tuple[int, int]], gap: int = 0) -> list[tuple[int, int]]: ...

class Watcher:
    records: dict[tuple[Literal["fault", "line", "switch"], Place, tuple[Place, ...]], Record]
    moved_at: Place | None
    has_lost_records: bool
    was_displaced: bool
    def __init__(
        self,
        contents: Contents,
        compared: list[tuple[int, int]],
        traps: PageTraps | None,
        counters: Iterable[Callable[[], object]],
        anchors: Iterable[Callable[[], object]],
        markers: Iterable[str],
    ) -> None: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...
