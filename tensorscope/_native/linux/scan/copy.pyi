from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal, Self

from tensorscope._native.heap.walk import Walk

Status = Literal["crashed", "done", "busy", "inconsistent", "no room", "unreadable"]

class FrozenCopy:
    def __init__(
        self,
        walk: Walk,
        libraries: Iterable[tuple[int, int, int]],
        family_of: Callable[[type, type], tuple[int, bool] | None],
        libc: tuple[int, int],
        heap_start: int,
        room: int,
    ) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def start(
        self, malloc_bytes: int, stack_pointers: Iterable[int], *, is_last_try: bool
    ) -> None: ...
    def set_earlier_mappings(self, earlier: Iterable[tuple[int, int]]) -> None: ...
    def status(self) -> Status | None: ...
    @property
    def totals(self) -> tuple[int, int, int, int]: ...
    def link_objects(
        self, step: str, describe: Callable[[str | None, type], Hashable]
    ) -> list[tuple[int, int]]: ...
    def other_shares(self) -> list[tuple[int | str, Any, int, int, int]]: ...
