from collections.abc import Collection, Container

from typing_extensions import Buffer

from tensorscope._native.graph.dominators import Dominators
from tensorscope._native.graph.numbers import Numbers

class Ownership:
    def __init__(
        self, dominators: Dominators, holders: int, users: Container[int], transient: Container[int]
    ) -> None: ...
    def totals(self, retained: Buffer) -> tuple[Numbers, Numbers]: ...
    def freed_by(self, cut: Collection[int], retained: Buffer) -> int: ...
    def holders_of(self, nodes: Collection[int]) -> list[int]: ...
