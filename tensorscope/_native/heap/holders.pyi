from tensorscope._native.heap.table import Heap

class Holdings:
    native: int
    permanent_cycles: int
    collectable_cycles: int
    def __init__(
        self,
        heap: Heap,
        users: list[int],
        modules: list[int],
        others: list[int],
        is_partial: bool = False,
    ) -> None: ...
