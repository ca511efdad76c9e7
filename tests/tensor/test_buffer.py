import gc
import weakref

import numpy as np
import pytest

from tensorscope import Buffer, Tensor, buffer_totals
from tensorscope.errors import OutOfMemoryError, OwnershipError, UsageError


def address(buffer):
    return np.frombuffer(buffer, np.uint8).ctypes.data


@pytest.mark.parametrize("nbytes", [1, 63, 64, 4097, 5_000_000])
def test_own_memory_is_aligned_zeroed_and_counted(nbytes, new_bytes):
    buffer = Buffer(nbytes)
    assert address(buffer) % 64 == 0
    assert bytes(buffer) == bytes(nbytes)
    assert (buffer.nbytes, buffer.root, buffer.owns_memory) == (nbytes, buffer, True)
    assert new_bytes() == nbytes
    buffer.decref()
    assert new_bytes() == 0


def test_the_peak_outlasts_the_memory():
    before = buffer_totals()
    Tensor.empty(before.peak_bytes + 1, "uint8")
    assert buffer_totals().peak_bytes > before.peak_bytes
    assert buffer_totals().allocations == before.allocations + 1


def test_every_slice_holds_the_root(new_bytes):
    root = Buffer(100)
    outer = root.slice(10, 50)
    inner = outer.slice(5, 5)
    assert (inner.root, inner.owns_memory, root.refcount, outer.refcount) == (root, True, 3, 1)
    assert address(inner) == address(root) + 15
    root.decref()
    outer.decref()
    assert new_bytes() == 100
    del inner
    assert new_bytes() == 0


@pytest.mark.parametrize(("offset", "nbytes"), [(-1, 1), (0, -1), (4, 5), (9, 0), (2**62, 2**62)])
def test_a_slice_stays_inside(offset, nbytes):
    with pytest.raises(UsageError, match="outside a Buffer of 8"):
        Buffer(8).slice(offset, nbytes)


def test_foreign_memory_keeps_its_owner_until_zero():
    owner = np.arange(4, dtype=np.uint8)
    weak = weakref.ref(owner)
    buffer = Buffer.wrap(owner)
    del owner
    assert (bytes(buffer), buffer.owns_memory) == (b"\0\1\2\3", False)
    buffer.decref()
    assert weak() is None


def test_a_wrapped_bytearray_cannot_move():
    owner = bytearray(8)
    with Tensor.wrap(owner), pytest.raises(BufferError):
        owner.clear()
    owner.clear()


def test_any_plain_format_wraps_as_bytes():
    assert Buffer.wrap(np.zeros(3, [("Open", "f8"), ("name", "S2")])).nbytes == 30


@pytest.mark.parametrize("through", [lambda owner: owner, memoryview])
def test_a_cycle_through_the_owner_is_collected(through):
    class Owner(bytearray):
        pass

    owner = Owner(8)
    owner.tensor = Tensor.wrap(through(owner))
    owner.export = memoryview(owner.tensor)
    del owner
    gc.collect()
    assert not any(type(other) is Owner for other in gc.get_objects())


def test_a_long_chain_of_owners_unwinds_without_overflowing_the_stack(new_bytes):
    tensor = Tensor.zeros(8, "uint8")
    for _ in range(100_000):
        tensor = Tensor.wrap(np.asarray(tensor))
    del tensor
    assert new_bytes() == 0


@pytest.mark.parametrize("use", [memoryview, Tensor.wrap, Buffer.incref, lambda b: b.slice(0, 1)])
@pytest.mark.parametrize("sliced", [False, True])
def test_a_freed_buffer_cannot_be_used(use, sliced):
    root = Buffer(8)
    buffer = root.slice(0, 4) if sliced else root
    buffer.decref()
    with pytest.raises(OwnershipError, match="Buffer is gone"):
        use(buffer)


def test_a_subclass_cannot_free_or_replace_memory_in_use(new_bytes):
    class Pooled(Buffer):
        def finalize(self):
            self.returned = True

    buffer = Pooled(8)
    view = memoryview(buffer)
    Buffer.finalize(buffer)
    buffer.__del__()
    with pytest.raises(UsageError, match="only once"):
        buffer.__init__(16)
    buffer.decref()
    assert (new_bytes(), bytes(view)) == (8, bytes(8))
    view.release()
    assert (new_bytes(), buffer.returned) == (0, True)


def test_an_uninitialised_buffer_is_empty():
    buffer = Buffer.__new__(Buffer)
    assert (bytes(buffer), Tensor.wrap(buffer).shape) == (b"", (0,))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Buffer(-1), UsageError, "negative size"),
        (lambda: Buffer(2**64), UsageError, "overflows"),
        (lambda: Buffer(1.5), UsageError, "must be an integer, not float"),
        (lambda: Buffer(2**61), OutOfMemoryError, "cannot allocate"),
        (lambda: Buffer.wrap(np.zeros(4)[::2]), UsageError, "contiguous"),
        (lambda: Buffer.wrap(np.zeros(4)[::2].__dlpack__()), UsageError, "contiguous"),
        (lambda: Buffer.wrap(np.zeros(2, [("a", "O")])), UsageError, "Python objects"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_gaps_in_foreign_memory_stay_out_of_reach():
    records = np.zeros(4, [("number", "f8"), ("thing", "O")])
    tensor = Tensor.wrap(records["number"])
    with pytest.raises(UsageError, match="gaps"):
        memoryview(tensor.buffer)
