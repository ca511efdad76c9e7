from collections.abc import Sequence

class Footprint:
    low: int
    high: int
    element_bytes: int
    exact: bool
    def __init__(
        self,
        address: int = 0,
        shape: Sequence[int] = (),
        strides: Sequence[int] = (),
        itemsize: int = 0,
    ) -> None: ...
    @property
    def nbytes(self) -> int | None: ...
    def overlap(self, other: Footprint) -> int | None: ...
    def ranges(self, limit: int) -> tuple[list[tuple[int, int]], float]: ...
