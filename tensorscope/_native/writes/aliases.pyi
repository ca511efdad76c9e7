from tensorscope._native.heap.ndarray import Arrays
from tensorscope._native.heap.table import Heap
from tensorscope._native.writes.footprint import Footprint

def footprint_of(heap: Heap, arrays: Arrays, node: int) -> Footprint | None: ...
def overlapping_views(
    heap: Heap, arrays: Arrays, written: list[Footprint]
) -> dict[int, int | None]: ...
