"""Counting shared bytes, against listing every byte."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from tensorscope._native.writes.footprint import Footprint

layouts = st.tuples(
    st.integers(1000, 1060),
    st.lists(st.tuples(st.integers(0, 7), st.integers(-40, 70)), max_size=3),
    st.integers(1, 8),
)


def both(layout):
    address, axes, itemsize = layout
    offsets = itertools.product(*([i * stride for i in range(size)] for size, stride in axes))
    listed = {address + sum(offset) + byte for offset in offsets for byte in range(itemsize)}
    return Footprint(address, [n for n, _ in axes], [s for _, s in axes], itemsize), listed


@settings(max_examples=1500, derandomize=True, deadline=None)
@given(layouts, layouts, st.integers(1, 50))
def test_counts_are_exact(first, second, limit):
    (a, a_bytes), (b, b_bytes) = both(first), both(second)
    assert (a.nbytes, a.overlap(b)) == (len(a_bytes), len(a_bytes & b_bytes))
    ranges, density = a.ranges(limit)
    covered = {byte for start, end in ranges for byte in range(start, end)}
    assert len(ranges) <= limit
    assert covered >= a_bytes
    assert round(density * len(covered)) == len(a_bytes)


def test_size_does_not_matter():
    rows = 10**12
    evens, thirds = Footprint(0, [rows], [16], 8), Footprint(0, [rows], [24], 8)
    assert evens.overlap(thirds) == 8 * (rows // 3 + 1)
    assert evens.overlap(Footprint(8, [rows], [16], 8)) == 0


def test_what_would_take_too_long_is_declined():
    irregular = Footprint(0, [1000, 1000], [1009, 1013], 1)
    assert (irregular.nbytes, irregular.overlap(Footprint(5, [], [], 9))) == (None, None)
