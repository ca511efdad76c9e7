from collections.abc import Callable

from tensorscope._native.heap.walk import Walk

def link_hidden_fields(walk: Walk) -> None: ...
def mark_opaque(
    walk: Walk, is_opaque: Callable[[type, type], bool], accounted: set[int]
) -> None: ...
