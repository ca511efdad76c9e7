"""Cleanup that a failed run skips."""

import contextlib
import multiprocessing
import os
import queue
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory

import pytest

from tensorscope import audit

DATA = [10.5, 20.5, 30.5]


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr("tensorscope.sanitize.audit.trials.GRACE_SECONDS", 0.2)


def step(batch=None):
    return batch


class Loader:
    """Prefetches on a thread, which stays until it is told to go."""

    def __init__(self, data):
        self._data, self._requests, self._batches = data, queue.Queue(), queue.Queue()
        self._worker = threading.Thread(target=self._fetch, name="prefetcher", daemon=True)
        self._worker.start()

    def _fetch(self):
        while (index := self._requests.get()) is not None:
            self._batches.put(self._data[index])

    def __iter__(self):
        for index in range(len(self._data)):
            self._requests.put(index)
            yield self._batches.get()

    def finish(self):
        for request in self._last_requests():
            self._requests.put(request)
        self._worker.join()

    def _last_requests(self):
        yield None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.finish()


def train_buggy(data, step):
    loader = Loader(data)
    for batch in loader:
        step(batch)
    loader.finish()


def train_with(data, step):
    with Loader(data) as loader:
        for batch in loader:
            step(batch)


def train_finally(data, step):
    loader = Loader(data)
    try:
        batches = iter(loader)
        for batch in batches:
            try:
                step(batch)
            except KeyError:
                step()
    finally:
        step()
        loader.finish()


def batches_of(data):
    loader = Loader(data)
    try:
        yield from loader
    finally:
        loader.finish()


def train_generator(data, step):
    for batch in batches_of(data):
        step(batch)


@contextlib.contextmanager
def opened(data):
    loader = Loader(data)
    try:
        yield loader
    finally:
        loader.finish()


def train_stack(data, step):
    with contextlib.ExitStack() as stack:
        stack.callback(step)
        return [step(batch) for batch in stack.enter_context(opened(data))]


def messages(report):
    assert {finding.kind for finding in report.findings} == {"skipped-cleanup"}
    return "\n".join(finding.message for finding in report.findings)


def test_a_loader_that_skips_its_finalizers():
    report = audit(train_buggy, (DATA, step), cleanup=["Loader.finish"])
    text = messages(report)
    assert "leaves 1 running thread per call (prefetcher), when the callback `step` raises" in text
    assert "never runs `Loader.finish`, when the iteration of `Loader.__iter__` raises" in text
    assert {finding.site.function for finding in report.findings} == {"train_buggy"}


@pytest.mark.parametrize("cleanup", [(), ["Loader.finish"]])
@pytest.mark.parametrize("train", [train_with, train_finally, train_generator, train_stack])
def test_right_code_is_silent(train, cleanup):
    report = audit(train, (DATA, step), cleanup=cleanup)
    assert (report.findings, report.elsewhere, report.complete) == ((), (), True)
    assert report.paths >= 1 + 2 * (3 + 4)


@pytest.mark.parametrize("workers", ["threads", "processes"])
def test_the_standard_librarys_pools_are_silent(workers):
    make_pool = (
        ThreadPoolExecutor if workers == "threads" else multiprocessing.get_context("fork").Pool
    )

    def train(step):
        with make_pool(1) as pool:
            for batch in pool.map(abs, DATA[:1]):
                step(batch)

    report = audit(train, (step,))
    assert (report.findings, report.complete) == ((), True)


class FinishingGenerator(Loader):
    def __iter__(self):
        try:
            yield from self._data
        finally:
            self.finish()


class FinishingIterator(Loader):
    def __iter__(self):
        return self

    def __next__(self):
        try:
            return next(self._data)
        except BaseException:
            self.finish()
            raise


@pytest.mark.parametrize("loader", [FinishingGenerator, FinishingIterator])
def test_a_loader_that_cleans_up_after_itself_is_silent(loader):
    def train():
        return [2 * batch for batch in loader(iter(DATA))]

    report = audit(train, cleanup=["Loader.finish"])
    assert (report.findings, report.complete) == ((), True)


def test_cleanup_that_an_interrupt_gets_past():
    def train(step):
        loader = Loader(DATA)
        try:
            step()
        except Exception:
            loader.finish()
            raise
        loader.finish()

    assert "`step` is interrupted" in messages(audit(train, (step,)))


def test_cleanup_that_runs_twice():
    def train(step):
        with Loader(DATA) as loader:
            try:
                step()
            except Exception:
                loader.finish()
                raise

    assert "runs `Loader.finish` twice" in messages(audit(train, (step,), cleanup="Loader.finish"))


@pytest.mark.parametrize("calls_base", [False, True])
def test_the_method_may_be_inherited(calls_base):
    class Resource:
        def __enter__(self):
            return self

        def __exit__(self, *exception):
            self.finish()

        def finish(self):
            pass

    class Heir(Resource):
        def __init__(self):
            if calls_base:
                super().__init__()

    def careless(step):
        heir = Heir()
        step()
        heir.finish()

    def careful(step):
        with Heir():
            step()

    report = audit(careless, (step,), cleanup="Resource.finish")
    assert "never runs `Resource.finish`, when the callback" in messages(report)
    assert audit(careful, (step,), cleanup="Resource.finish").findings == ()


def test_what_a_comprehension_calls_is_a_helper_and_no_callback():
    assert audit(lambda: [step(batch) for batch in DATA]).paths == 1
    assert audit(lambda: [(lambda: step())() for _ in DATA]).paths == 1 + 2 * len(DATA)


def test_a_function_that_raises_by_itself():
    text = messages(audit(train_buggy, (DATA, lambda batch: 1 / 0)))
    assert "when it raises ZeroDivisionError by itself" in text
    assert audit(train_with, (DATA, lambda batch: 1 / 0)).findings == ()


def test_an_argument_that_one_call_uses_up():
    def train(loader, step):
        if not loader.is_unused:
            raise RuntimeError("closed")
        loader.is_unused = False
        step()
        loader.finish()

    loader = Loader(DATA)
    loader.is_unused = True
    report = audit(train, (loader, step), cleanup=["Loader.finish"])
    loader.finish()
    assert "never runs `Loader.finish`" in messages(report)
    assert "second call" in report.notes[0]


def test_what_a_good_run_returns_is_not_a_leftover():
    def build(step):
        step()
        return Loader(DATA)

    assert audit(build, (step,), cleanup=["Loader.finish"]).findings == ()


def open_descriptor():
    descriptor = os.open(__file__, os.O_RDONLY)
    return lambda: os.close(descriptor)


def open_file():
    return open(__file__).close


def start_process():
    process = subprocess.Popen(["sleep", "600"])
    return lambda: (process.kill(), process.wait())


def share_memory():
    segment = SharedMemory(f"tensorscope-test-{os.getppid()}", create=True, size=100)
    segment.close()
    return segment.unlink


def pause_generator():
    def rows():
        with contextlib.nullcontext():
            yield

    generator = rows()
    next(generator)
    return generator.close


@pytest.mark.parametrize(
    ("acquire", "expected"),
    [
        (open_descriptor, f"1 open file per call ({__file__}), when"),
        (open_file, f"1 open file per call ({__file__}) for as long as the exception is kept"),
        (start_process, "1 child process per call (sleep)"),
        (share_memory, "1 shared memory segment per call (/dev/shm/tensorscope-test-"),
        (pause_generator, "1 paused generator per call (rows)"),
    ],
)
def test_each_type_of_resource(acquire, expected):
    def careless(step):
        release = acquire()
        step()
        release()

    def careful(step):
        release = acquire()
        try:
            step()
        finally:
            release()

    assert expected in messages(audit(careless, (step,)))
    assert audit(careful, (step,)).findings == ()
    assert not os.path.exists(f"/dev/shm/tensorscope-test-{os.getpid()}")


def test_a_hang_on_an_error_path(monkeypatch):
    monkeypatch.setattr("tensorscope.sanitize.audit.runner._HANG_SECONDS", 1)

    def train(step):
        done = threading.Event()
        try:
            step()
            done.set()
        except KeyboardInterrupt:
            done.wait()

    (finding,) = audit(train, (step,)).findings
    assert finding.kind == "hang"
    assert "interrupted" in finding.message


def test_a_straggler_that_is_short_of_a_processor_is_waited_for(monkeypatch):
    from tensorscope.sanitize.audit import resources

    assert resources._is_runnable(str(threading.get_native_id()))
    census, go = resources.Census(allowed={}), threading.Event()
    straggler = threading.Thread(target=go.wait)
    straggler.start()
    monkeypatch.setattr(resources, "_OVERTIME_SECONDS", 600)
    monkeypatch.setattr(resources, "_is_runnable", lambda task: go.set() or True)
    try:
        assert list(census.excess(idle_generators=False)) == [resources.THREAD]
        assert census.excess(idle_generators=False, seconds=1e-9) == {}
    finally:
        go.set()
        straggler.join()
