"""Releases without the GIL."""

import threading
import weakref

import numpy as np
import pytest

from tensorscope import guard


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize("on_thread", [False, True])
@pytest.mark.parametrize("as_buffer", [False, True])
@pytest.mark.parametrize("cls", [np.ndarray, Subclass])
def test_the_release_is_named_and_deferred(faulty, here, cls, as_buffer, on_thread):
    array, deaths = cls((10,)), []
    weakref.finalize(array, lambda: deaths.append(threading.current_thread().name))
    handle = faulty.hold(array, as_buffer)
    del array
    with guard() as report:
        _, line = faulty.release_buggy(handle, on_thread), here()
    (finding,) = report.findings
    assert (finding.kind, finding.site.line) == ("release-without-gil", line)
    assert "`deleter_buggy` in faulty.so" in finding.message
    assert ("buffer export" in finding.message) == as_buffer
    assert ("the native thread" if on_thread else "the thread MainThread") in finding.message
    assert deaths == ["MainThread"]


@pytest.mark.parametrize("on_thread", [False, True])
@pytest.mark.parametrize("as_buffer", [False, True])
def test_the_fixed_release_is_silent(faulty, as_buffer, on_thread):
    with guard() as report:
        faulty.release_fixed(faulty.hold(np.ones(10), as_buffer), on_thread)
    assert report.findings == ()


def test_a_tensor(torch, faulty):
    with guard() as report:
        faulty.release_buggy(faulty.hold(torch.ones(3)), True)
    assert "its reference to a `Tensor`" in report.findings[0].message


def test_no_deadlock_when_the_gils_holder_joins_the_thread(awkward):
    with guard() as report:
        awkward.drop_while_joining(lambda: np.ones(3))
    assert "`drop` in awkward.so" in report.findings[0].message


def test_more_releases_than_cpython_can_queue_while_the_main_thread_waits(faulty):
    alive = weakref.WeakValueDictionary()

    def release_many():
        for index in range(500):
            faulty.release_buggy(faulty.hold(alive.setdefault(index, np.ones(3))))

    with guard() as report:
        thread = threading.Thread(target=release_many, name="prefetcher")
        thread.start()
        thread.join()
    (finding,) = report.findings
    assert "the thread prefetcher" in finding.message
    assert "500 times" in finding.message
    assert not alive
