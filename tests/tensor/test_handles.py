import gc
import re
import sys
import weakref
from contextlib import ExitStack

import numpy as np
import pytest

from tensorscope import OwnershipError, Tensor, record_history


def previous_line():
    return re.escape(f"{__file__} line {sys._getframe(1).f_lineno - 1}") + "$"


def test_a_share_counts_and_a_borrow_does_not(new_bytes):
    tensor = Tensor.zeros(4, "uint8")
    buffer = tensor.buffer
    share, borrow = tensor.share(), tensor.borrow()
    assert buffer.counters == (2, 1, 0, 1, 0)
    for handle in (share, share, borrow, borrow):
        handle.release()
    assert buffer.counters == (1, 1, 1, 0, 0)
    tensor.release()
    assert (buffer.refcount, new_bytes()) == (0, 0)


def test_a_borrow_names_where_its_owner_was_released():
    owner = Tensor.zeros(4, "uint8")
    borrow, _other_owner = owner.borrow().borrow(), owner.share()
    owner.release()
    place = previous_line()
    with pytest.raises(OwnershipError, match=f"its owner was released at {place}"):
        borrow[0]


def test_a_borrow_keeps_nothing_alive(new_bytes):
    owner = Tensor.zeros(4, "uint8")
    borrow = owner.borrow()
    del owner
    place = previous_line()
    assert new_bytes() == 0
    with pytest.raises(OwnershipError, match=f"its owner was deleted at {place}"):
        borrow.share()


def test_donating_moves_the_reference():
    owner = Tensor.zeros(4, "uint8")
    borrow = owner.borrow()
    with pytest.raises(OwnershipError, match="owns nothing"):
        borrow.donate()
    heir = owner.donate()
    place = previous_line()
    assert heir.buffer.counters == (1, 0, 0, 0, 0)
    for stale in (owner, borrow):
        with pytest.raises(OwnershipError, match=f"was donated at {place}"):
            stale.share()


def test_an_exit_stack_releases_at_its_users_line():
    stack = ExitStack()
    tensor = stack.enter_context(Tensor.zeros(4, "uint8"))
    stack.close()
    place = previous_line()
    with pytest.raises(OwnershipError, match=f"it was released at {place}"):
        tensor.share()


USES = [
    *(Tensor.share, Tensor.borrow, Tensor.donate, Tensor.wrap, Tensor.transpose),
    *(Tensor.__enter__, Tensor.__dlpack__, np.from_dlpack, np.asarray, np.sum, memoryview, len),
    lambda t: t.buffer,
    lambda t: t.shape,
    lambda t: t[0],
    lambda t: t + 1,
    lambda t: t.reshape(-1),
    lambda t: t.copy_from(bytes(4)),
    lambda t: t.bitcast_from(bytes(4), "int8", 4),
    lambda t: Tensor.zeros(4, "uint8").copy_from(t),
    lambda t: Tensor.zeros(4, "uint8").bitcast_from(t, "int8", 4),
]


@pytest.mark.parametrize("use", USES)
def test_a_handle_without_an_owner_refuses_everything(use):
    with Tensor.zeros(4, "uint8") as released:
        orphan = released.borrow()
    for handle in (released, orphan, Tensor.__new__(Tensor)):
        with pytest.raises(OwnershipError, match="cannot use this Tensor"):
            use(handle)


@pytest.mark.parametrize(
    "use",
    [
        lambda t, one: t[one],
        lambda t, one: t[one:],
        lambda t, one: t.reshape(one, 4),
        lambda t, one: t.bitcast_from(t, "int32", one),
        lambda t, one: t.__dlpack__(max_version=(one, 0)),
    ],
)
def test_an_argument_that_releases_the_tensor_is_caught(use):
    tensor = Tensor.zeros(4, "uint8")

    class One:
        def __index__(self):
            tensor.release()
            return 1

    with pytest.raises(OwnershipError):
        use(tensor, One())


def test_a_borrow_cannot_revive_a_dying_owner():
    owner = Tensor.zeros(4, "uint8")
    borrow, seen = owner.borrow(), []
    weak = weakref.ref(owner, lambda _: seen.append(repr(borrow)))
    del owner
    assert weak() is None
    assert "its owner was deleted" in seen[0]


@pytest.mark.parametrize("use", USES)
def test_a_collection_that_releases_the_tensor_at_any_point_is_safe(use, new_bytes):
    """Python 3.11 collects inside allocations, and so in the middle of our methods."""
    thresholds = gc.get_threshold()
    for allocations in range(1, 12):
        tensor = Tensor.zeros(4, "uint8")
        borrow = tensor.borrow()
        gc.collect(0)
        gc.callbacks.append(lambda *_, tensor=tensor: tensor.release())
        try:
            with record_history():
                gc.set_threshold(allocations)
                use(borrow)
        except OwnershipError:
            pass
        finally:
            gc.set_threshold(*thresholds)
            gc.callbacks.pop()
        tensor.release()
        assert new_bytes() == 0


def test_a_bitcast_leaves_views_and_exports_as_they_were(new_bytes):
    tensor = Tensor.zeros(2, "int32")
    borrow, view, export = tensor.borrow(), tensor[1:], memoryview(tensor)
    source = Tensor.zeros(16, "uint8")
    tensor.bitcast_from(source[8:], "float16", (2, 2))
    assert (borrow.shape, borrow.buffer) == ((2, 2), source.buffer)
    assert (source.buffer.counters.borrows, view.buffer.counters.borrows) == (1, 0)
    tensor[...] = 1
    assert np.asarray(source).view(np.float16).tolist() == [0] * 4 + [1] * 4
    assert (export.tolist(), int(view)) == ([0, 0], 0)
    del view, export
    assert new_bytes() == 16
