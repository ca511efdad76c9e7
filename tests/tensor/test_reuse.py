import operator
import tracemalloc

import numpy as np
import pytest

from tensorscope import Buffer, OwnershipError, Tensor, buffer_totals


def tensor_of(values, dtype="float32"):
    array = np.asarray(values, dtype)
    tensor = Tensor.empty(array.shape, dtype)
    tensor.copy_from(array)
    return tensor


def values(tensor):
    return np.asarray(tensor).tolist()


def test_the_four_conditions():
    root = Buffer(8)
    part = root.slice(0, 4)
    tensor = Tensor.wrap(part)

    def blockers():
        found = tensor.forward_blockers(4, "uint8")
        assert tensor.refcount_is_one() == tensor.borrow().refcount_is_one() == (not found)
        return found

    shared_root = "its root buffer is shared: the refcount is 2"
    assert blockers() == ["its buffer is shared: the refcount is 2", shared_root]
    part.decref()
    assert blockers() == [shared_root]
    root.decref()
    assert blockers() == []
    tensor = Tensor.wrap(bytearray(4))
    assert blockers() == ["it does not own its memory, which is foreign"]
    tensor.release()
    assert not tensor.refcount_is_one()
    assert tensor.forward_blockers(4, "uint8")[0].startswith("it has no buffer: it was released")


def test_blockers_name_every_mismatch():
    tensor = Tensor.zeros((2, 3), "int32").T
    assert tensor.forward_blockers(5, "float32") == [
        "its dtype is int32, not float32",
        "its element count is 6, not 5",
        "it is not contiguous in row-major order",
    ]


def test_the_first_eligible_input_is_forwarded():
    inputs = [Tensor.zeros(6, dtype) for dtype in ("int32", "float32", "float32")]
    first = Tensor.forward_or_allocate(inputs, (2, 3), "float32")
    second = Tensor.forward_or_allocate(inputs, 6, "float32")
    third = Tensor.forward_or_allocate(inputs, 6, "float32")
    assert (first.buffer, first.shape, inputs[1].shape) == (inputs[1].buffer, (2, 3), (6,))
    assert second.buffer is inputs[2].buffer
    assert third.refcount_is_one()


@pytest.mark.parametrize(
    "name",
    "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift".split(),  # noqa: SIM905
)
@pytest.mark.parametrize("other", [2, np.int64(3), np.array([[1], [2]], np.int16), [1, 2, 3]])
def test_operators_agree_with_numpy_and_spare_their_operands(name, other):
    operate = getattr(operator, name)
    array = np.array([1, 2, 3], np.int8)
    tensor = tensor_of(array, "int8")
    for result, expected in [
        (operate(tensor, other), operate(array, other)),
        (operate(other, tensor), operate(other, array)),
    ]:
        assert type(result) is Tensor
        np.testing.assert_array_equal(np.asarray(result), expected, strict=True)
    assert (values(tensor), tensor.buffer.refcount) == ([1, 2, 3], 1)


def test_unary_operators_and_scalars():
    tensor = tensor_of(-2, "int8")
    assert [int(each) for each in (-tensor, +tensor, abs(tensor), ~tensor)] == [2, -2, 2, 1]
    assert (float(tensor), complex(tensor), bool(tensor)) == (-2.0, -2 + 0j, True)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda d: d + 1, [2, 5]),
        (lambda d: 10 - d, [9, 6]),
        (lambda d: d * d, [1, 16]),
        (lambda d: np.ones(2, np.float32) + d, [2, 5]),
        (lambda d: tensor_of(1).donate() + d, [2, 5]),
        (np.sqrt, [1, 2]),
    ],
)
def test_a_donated_operand_is_reused_and_consumed(compute, expected):
    donated = tensor_of([1, 4]).donate()
    buffer = donated.buffer
    result = compute(donated)
    assert (result.buffer, buffer.refcount, values(result)) == (buffer, 1, expected)
    with pytest.raises(OwnershipError):
        donated + 1


@pytest.mark.parametrize("hold", [Tensor.share, Tensor.transpose, np.asarray, np.from_dlpack])
def test_a_donation_never_overwrites_another_owner(hold):
    tensor = tensor_of([1, 2])
    other = hold(tensor)
    assert values(tensor.donate() + 1) == [2, 3]
    assert values(other) == [1, 2]


def test_neither_a_result_nor_a_borrow_of_a_donation_is_donated():
    donated = tensor_of([1]).donate()
    assert values(donated.borrow() + 5) == [6]
    result = donated + 1
    assert (values(result * 10), values(result)) == ([20], [2])


def test_a_donation_of_the_wrong_dtype_is_consumed_but_not_reused(new_bytes):
    result = tensor_of([1, 2], "int32").donate() / 2
    assert (values(result), new_bytes()) == ([0.5, 1.0], 16)


def test_a_donated_chain_allocates_nothing():
    tensor = Tensor.zeros(1_000_000, "float32")
    before = buffer_totals().allocations
    tracemalloc.start()
    try:
        for _ in range(5):
            tensor = tensor.donate() + 1
        numpy_peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert buffer_totals().allocations == before
    assert numpy_peak < tensor.nbytes / 10
    assert float(np.min(tensor)) == 5


def test_explicit_outputs_are_written():
    array = np.ones(2, np.float32)
    tensor = same = Tensor.wrap(array)
    tensor += 1
    assert tensor is same
    assert np.multiply(tensor, 3, out=tensor, where=tensor_of([True, False], "bool")) is tensor
    quotient, remainder = np.divmod(tensor, 4, out=(None, tensor))
    assert remainder is tensor
    assert (quotient.tolist(), array.tolist()) == ([1, 0], [2, 2])


def test_what_is_not_elementwise_is_left_to_numpy():
    tensor = tensor_of([1, 2])
    assert (np.sum(tensor), np.matmul(tensor, tensor)) == (3, 5)
    assert (tensor + np.ma.array([1, 1], mask=[0, 1])).tolist() == [2, None]
