import numpy as np
import pytest

from tensorscope import track
from tensorscope.errors import UsageError
from tensorscope.model.sizes import parse_size


@pytest.mark.parametrize(
    ("size", "nbytes"),
    [
        ("64KiB", 65536),
        ("1 MB", 10**6),
        ("1e6", 10**6),
        ("1.5 GiB", 3 * 2**29),
        (" 2k ", 2000),
        ("0.1kib", 102),
        ("12 B", 12),
        ("1_000", 1000),
        (0, 0),
        (1e6, 10**6),
        (np.int32(7), 7),
    ],
)
def test_sizes_are_understood(size, nbytes):
    assert parse_size(size) == nbytes


@pytest.mark.parametrize(
    "size",
    ["", "MB", "ten", "1 XB", "1iB", "1.5", "1e99", "1\nx", -1, 0.5, float("nan"), True, None, [1]],
)
def test_a_bad_size_is_refused_in_one_line_before_anything_starts(size):
    with pytest.raises(UsageError) as caught:
        track(size)
    assert "\n" not in str(caught.value)
