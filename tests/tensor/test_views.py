"""Shapes, views and copies, with NumPy as the reference."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tensorscope import Tensor
from tensorscope.errors import Error, UsageError

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)
shapes = arrays.array_shapes(min_dims=0, max_dims=6, min_side=0, max_side=4)


def numbered(shape):
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


@st.composite
def strided_arrays(draw):
    array = numbered(draw(arrays.array_shapes(max_dims=4, max_side=6)))
    steps = [slice(None, None, draw(st.sampled_from([1, 1, 2, -1]))) for _ in array.shape]
    return array[tuple(steps)].transpose(draw(st.permutations(range(array.ndim))))


def assert_same_view(tensor, array):
    seen = np.asarray(tensor)
    np.testing.assert_array_equal(seen, array, strict=True)
    if array.size:
        assert seen.ctypes.data == array.ctypes.data


@quick
@given(shapes, st.data())
def test_indexing(shape, data):
    array = numbered(shape)
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    items = key if isinstance(key, tuple) else (key,)
    assert_same_view(Tensor.wrap(array)[key], array[items if ... in items else (*items, ...)])


@quick
@given(strided_arrays(), st.data())
def test_reshape_gives_a_view_exactly_when_numpy_does(array, data):
    shape, left = [], array.size
    for _ in range(data.draw(st.integers(0, 3))):
        shape.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]
    expected = array.reshape(*shape, -1)
    if np.shares_memory(expected, array):
        assert_same_view(Tensor.wrap(array).reshape(*shape, -1), expected)
    else:
        with pytest.raises(UsageError, match="needs a copy"):
            Tensor.wrap(array).reshape(*shape, -1)


@quick
@given(strided_arrays(), st.data())
def test_transpose(array, data):
    axes = data.draw(st.permutations(range(-array.ndim, 0)))
    assert_same_view(Tensor.wrap(array).transpose(axes), array.transpose(axes))
    assert_same_view(Tensor.wrap(array).T, array.T)


@quick
@given(strided_arrays(), st.sampled_from([np.flip, np.transpose, np.copy, np.asfortranarray]))
def test_copies_between_any_layouts_that_may_overlap(target, rearrange):
    source = rearrange(target)
    expected = source.flatten()
    Tensor.wrap(target).copy_from(source)
    np.testing.assert_array_equal(target.flatten(), expected)


def test_a_copy_moves_bytes_and_converts_nothing():
    tensor = Tensor.empty(2, "uint16")
    tensor.copy_from(b"\1\1\2\2")
    assert [int(element) for element in tensor] == [0x101, 0x202]


def test_a_tensor_describes_itself():
    tensor = Tensor.zeros((2, 3), np.float32)
    assert (tensor.shape, tensor.strides, tensor.ndim) == ((2, 3), (12, 4), 2)
    assert (tensor.size, tensor.nbytes, len(tensor), tensor.readonly) == (6, 24, 2, False)
    assert repr(tensor).startswith("<Tensor float32[2, 3], handle ")
    assert repr(tensor.borrow()).endswith(", borrow, refcount 1>")


def test_the_dtype_is_numpys_except_for_bfloat16():
    assert Tensor.empty((), "f4").dtype is np.dtype(np.float32)
    dtype = Tensor.empty((), "bfloat16").dtype
    assert (dtype, dtype.name, dtype.itemsize) == ("bfloat16", "bfloat16", 2)
    assert dtype not in ("float16", None, "nonsense", 3)
    assert Tensor.empty((), pickle.loads(pickle.dumps(dtype))).dtype is dtype


def test_assignment_broadcasts():
    tensor = Tensor.zeros((2, 2), "int8")
    tensor[0] = 7
    tensor[:, 1] = Tensor.wrap(b"\1\2")
    assert np.asarray(tensor).tolist() == [[7, 1], [0, 2]]
    assert tensor.refcount_is_one()


def test_extreme_steps_do_not_overflow():
    tensor = Tensor.zeros(4, "float64")
    assert tensor[:: 2**62].shape == tensor[:: -(2**80)].shape == (1,)


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda t: Tensor(), TypeError, "Tensor.empty"),
        (lambda t: Tensor.empty((2, -1), "int8"), ValueError, "negative length"),
        (lambda t: Tensor.empty((2**32, 2**32), "int8"), ValueError, "overflows"),
        (lambda t: Tensor.empty((0, 2**40, 2**40), "int8"), ValueError, "overflows"),
        (lambda t: Tensor.empty(2**61, "float64"), ValueError, "overflows"),
        (lambda t: Tensor.empty(2**70, "int8"), ValueError, "overflows"),
        (lambda t: Tensor.zeros(2**60, "int8"), MemoryError, "cannot allocate"),
        (lambda t: Tensor.empty((1,) * 65, "int8"), ValueError, "up to 64 dimensions"),
        (lambda t: Tensor.empty((2.0,), "int8"), TypeError, "must be an integer"),
        (lambda t: Tensor.empty(None, "int8"), TypeError, "must be an integer"),
        (lambda t: t.bitcast_from(t, t.dtype, t.dtype), TypeError, "must be an integer"),
        (lambda t: Tensor.empty(2, object), TypeError, "cannot be object"),
        (lambda t: Tensor.empty(2, "U3"), TypeError, "plain numbers"),
        (lambda t: Tensor.empty(2, "float33"), TypeError, "not a dtype"),
        (lambda t: Tensor.empty(2, None), TypeError, "not a dtype"),
        (lambda t: Tensor.wrap([1]), TypeError, "neither the buffer protocol nor DLPack"),
        (lambda t: Tensor.wrap(np.array([None])), TypeError, "Python objects"),
        (lambda t: Tensor.wrap(np.array(["a"])), TypeError, "plain numbers"),
        (lambda t: Tensor.wrap(np.zeros(1, "M8[s]")), ValueError, "cannot wrap this ndarray"),
        (lambda t: t[2], IndexError, "index 2 is outside axis 0"),
        (lambda t: t[0, -(2**70)], IndexError, "outside axis 1"),
        (lambda t: t[0, 0, 0], IndexError, "too many"),
        (lambda t: t[..., ...], IndexError, "one ellipsis"),
        (lambda t: t[[0]], IndexError, "cannot give a view"),
        (lambda t: t[np.array([0, 1])], IndexError, "cannot give a view"),
        (lambda t: t[True], IndexError, "cannot give a view"),
        (lambda t: t[::0], ValueError, "cannot be zero"),
        (lambda t: t[1.0:], TypeError, "must be integers"),
        (lambda t: t[(None,) * 63], ValueError, "up to 64 dimensions"),
        (lambda t: t.reshape(4), ValueError, "cannot reshape"),
        (lambda t: t.reshape(4, -1), ValueError, "cannot reshape"),
        (lambda t: t.reshape(-1, -1), ValueError, "negative length"),
        (lambda t: t[:0].reshape(0, -1), ValueError, "any length"),
        (lambda t: t.transpose(0, 0), ValueError, "not an order"),
        (lambda t: len(t[0, 0]), TypeError, "no length"),
        (lambda t: bool(t), ValueError, "not one number"),
        (lambda t: t.__setitem__(0, [1, 2]), ValueError, "broadcast"),
        (lambda t: t.__delitem__(0), TypeError, "cannot be deleted"),
        (lambda t: t + np.zeros(5), ValueError, "broadcast"),
        (lambda t: t + Tensor.zeros(1, "bfloat16"), TypeError, "cannot compute with bfloat16"),
        (lambda t: t & 1, TypeError, "bitwise_and"),
        (lambda t: t + None, TypeError, "cannot be object"),
        (lambda t: t.bitcast_from(t, "int8", 5), ValueError, "24 bytes .* into 5 bytes"),
        (lambda t: t.bitcast_from(t.T, "int8", 24), ValueError, "not contiguous"),
        (lambda t: Tensor.forward_or_allocate(t, 6, "f4"), TypeError, "list of Tensors"),
        (lambda t: Tensor.forward_or_allocate([None], 6, "f4"), TypeError, "must be a Tensor"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(call, builtin, message):
    tensor = Tensor.zeros((2, 3), "float32")
    with pytest.raises(builtin, match=message) as caught:
        call(tensor)
    assert isinstance(caught.value, Error)
    assert "\n" not in str(caught.value)
    del caught
    assert (tensor.shape, tensor.buffer.refcount) == ((2, 3), 1)


@pytest.mark.parametrize(
    "write",
    [
        lambda t: t.copy_from(b"xy"),
        lambda t: t.__setitem__(0, 1),
        lambda t: t.__iadd__(1),
        lambda t: np.add.at(t, [0], 1),
    ],
)
def test_read_only_memory_cannot_be_written(write):
    memory = bytes([1, 2])
    with pytest.raises(UsageError, match="read-only"):
        write(Tensor.wrap(memory)[::-1])
    assert list(memory) == [1, 2]
