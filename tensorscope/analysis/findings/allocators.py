"""Findings about memory that no object keeps: lost blocks, and what allocators keep for later."""

from collections.abc import Iterator

from tensorscope.analysis.findings.inquiry import SMALLEST, Case, Inquiry, Suspect
from tensorscope.analysis.ledger import numbers
from tensorscope.model.graph import Role
from tensorscope.model.units import format_bytes, format_estimate

# Libraries lose small blocks as they start, and hide the addresses of some.
_SMALL_BLOCK = 1000
_SMALLEST_IN_SMALL_BLOCKS = 10 * SMALLEST
_MUCH_FREE = 60 * SMALLEST


def lost_blocks(inquiry: Inquiry) -> Iterator[Suspect]:
    ledger = inquiry.ledger
    for node in ledger.with_role(Role.LOST_BLOCKS):
        kind, nbytes = inquiry.heap.kind(node), ledger.native.sizes[node]
        are_small = nbytes < kind.length * _SMALL_BLOCK
        if nbytes >= (_SMALLEST_IN_SMALL_BLOCKS if are_small else SMALLEST):
            yield inquiry.suspect(
                "native-leak",
                Case([inquiry.heap.native], numbers([node]), nbytes, []),
                cause=f"Nothing points to {kind}, {format_estimate(nbytes)}: native code has lost "
                "them, and only a restart frees them.",
                summary=f"{kind} that nothing points to",
                advice="find the call with %%leaks, and then %audit it",
            )


def free_memory(inquiry: Inquiry) -> Iterator[Suspect]:
    books, resident = inquiry.ledger.books, inquiry.heap.process.resident_bytes
    can_return = books.returnable >= max(_MUCH_FREE, resident / 10)
    if not can_return and books.free < max(2 * _MUCH_FREE, resident / 4):
        return
    pools = sorted(books.pools, key=lambda pool: -pool.free_bytes)
    parts = (
        f"{format_bytes(pool.free_bytes)} in {pool.name}"
        for pool in pools
        if pool.free_bytes >= books.free / 20
    )
    cause = f"Allocators keep {format_estimate(books.free)} of free memory ({', '.join(parts)})"
    returned = f", and would give back {format_estimate(books.returnable)}."
    yield inquiry.suspect(
        "allocator-cache",
        Case([], numbers(()), books.returnable if can_return else books.free, []),
        cause=cause + (returned if can_return else ", which they will not give back."),
        summary="free in allocators",
        advice="new allocations will use it, and only a restart returns it",
        releases=["cache"] if can_return else [],
    )
