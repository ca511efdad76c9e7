"""Five bugs that shipped in major frameworks: the wrong pattern, caught, beside the right one."""

import sys
import threading
import weakref
from contextlib import ExitStack

import numpy as np
import pytest

from tensorscope import Buffer, RefCounted, Tensor, record_history
from tensorscope._native.tensor import introspect
from tensorscope.errors import OwnershipError, UsageError


class CancelledError(Exception):
    pass


def cancel():
    raise CancelledError


class TestCancelledConstruction:
    """tensorflow/tensorflow#49383: a destructor released what the constructor had not yet taken."""

    class Prefetcher(RefCounted):
        def finalize(self):
            self.buffer.decref()

    class TakesLast(Prefetcher):
        def __init__(self, buffer):
            self.buffer = buffer
            cancel()
            buffer.incref()

    class TakesFirst(Prefetcher):
        def __init__(self, buffer):
            buffer.incref()
            self.buffer = buffer
            cancel()

    def errors_from(self, prefetcher, monkeypatch):
        errors = []
        monkeypatch.setattr(sys, "unraisablehook", lambda report: errors.append(report.exc_value))
        tensor = Tensor.zeros(4, "uint8")
        with pytest.raises(CancelledError):
            prefetcher(tensor.buffer)
        assert (tensor.buffer.refcount, bytes(tensor)) == (1, bytes(4))
        return errors

    def test_wrong(self, monkeypatch):
        [error] = self.errors_from(self.TakesLast, monkeypatch)
        assert isinstance(error, OwnershipError)
        assert "one decref() too many" in str(error)

    def test_right(self, monkeypatch):
        assert self.errors_from(self.TakesFirst, monkeypatch) == []


class TestReleaseWithoutTheGIL:
    """NVIDIA/DALI#5101: a worker thread dropped the last reference to Python's memory."""

    def wrapped(self):
        owner, let_go_on = np.zeros(4), []
        weakref.finalize(owner, lambda: let_go_on.append(threading.get_ident()))
        return Buffer.wrap(owner), let_go_on

    def test_wrong(self, client, eventually):
        buffer, let_go_on = self.wrapped()
        with record_history():
            worker = client.Worker(buffer)
            buffer.decref()
            worker.run()  # joins while holding the GIL
        assert str(buffer.history[-1]).endswith("without the GIL")
        assert buffer.history[-1].refcount == 0
        assert eventually(lambda: let_go_on) == [threading.get_ident()]

    def test_right(self, client):
        buffer, let_go_on = self.wrapped()
        with record_history():
            client.Worker(buffer).run()
            buffer.decref()
        assert (buffer.history[-1].refcount, buffer.history[-1].gil_held) == (0, True)
        assert let_go_on == [threading.get_ident()]


class TestHalfPrecisionWeights:
    """pytorch/TensorRT#378: every weight was copied as if it had four bytes."""

    weights = np.arange(10, dtype=np.float16)

    def test_wrong(self):
        with pytest.raises(UsageError) as caught:
            Tensor.empty(self.weights.shape, "float32").copy_from(self.weights)
        assert str(caught.value) == "cannot copy 20 bytes (float16[10]) into 40 bytes (float32[10])"

    def test_right(self):
        copy = Tensor.empty(self.weights.shape, self.weights.dtype)
        copy.copy_from(self.weights)
        assert np.array_equal(copy, self.weights)


@pytest.mark.parametrize("failure", [CancelledError, KeyboardInterrupt])
class TestSkippedCleanup:
    """pytorch/data#846: clean-up ran only when nothing went wrong."""

    def test_wrong(self, failure):
        buffer = Buffer(8)

        def work():
            raise failure

        def consume():
            buffer.incref()
            work()
            buffer.decref()

        with pytest.raises(failure):
            consume()
        [site] = introspect.unmatched_increfs(buffer)
        assert (site.function, site.line) == ("consume", consume.__code__.co_firstlineno + 1)
        buffer.decref()

    def test_right(self, failure):
        buffer = Buffer(8)

        def consume():
            with Tensor.wrap(buffer) as tensor, ExitStack() as stack:
                parts = [stack.enter_context(tensor[start:]) for start in range(3)]
                raise failure(parts)

        with pytest.raises(failure) as caught:
            consume()
        assert len(caught.value.args[0]) == 3  # The handles are still alive.
        assert (buffer.refcount, introspect.unmatched_increfs(buffer)) == (1, {})


class TestWrapperWithAReference:
    """tensorflow/tensorflow#47356: a wrapper blocked reuse, and a bitcast changed only it."""

    def run_kernel(self, wrap):
        output, source = Tensor.zeros(2, "float32"), Tensor.zeros(8, "uint8")
        original = output.buffer
        with record_history():
            wrapper = wrap(output)
            blockers = wrapper.forward_blockers(2, "float32")
            wrapper.bitcast_from(source, "int32", 2)
        return blockers, output.dtype, [event.what for event in original.history]

    def test_wrong(self):
        assert self.run_kernel(Tensor.share) == (
            ["its buffer is shared: the refcount is 2"],
            "float32",
            ["share", "part from other owners"],
        )

    def test_right(self):
        assert self.run_kernel(Tensor.borrow) == ([], "int32", ["borrow", "release"])
