"""The Cython interface, and threads that hold no GIL."""

import os
import threading
import weakref
from contextlib import nullcontext, suppress

import numpy as np
import pytest

from tensorscope import Buffer, RefCounted, Tensor, record_history
from tensorscope.errors import OwnershipError, UsageError


class Witness(RefCounted):
    def __init__(self, threads):
        self.threads = threads

    def finalize(self):
        self.threads.append(threading.get_ident())


def test_a_client_borrows_and_writes(client):
    tensor = Tensor.zeros(3, "float64") + 1
    assert client.double_in_place(tensor[1:]) is False
    assert client.double_in_place(tensor) is True
    assert np.asarray(tensor).tolist() == [2, 4, 4]
    assert client.first_byte(Buffer.wrap(b"a")) == ord("a")
    with pytest.raises(UsageError, match="read-only"):
        client.double_in_place(Tensor.wrap(bytes(8)))


def test_a_client_subclass_frees_once_without_the_gil(client):
    resource = client.Resource()
    client.give_back_without_gil(resource)
    with pytest.raises(OwnershipError, match="too many"):
        client.give_back_without_gil(resource)
    with pytest.raises(OwnershipError, match="is gone"):
        client.take(resource)
    assert resource.frees == 1


def test_a_full_count_refuses_more_and_spares_the_handles(client):
    tensor = Tensor.zeros(1, "int8")
    assert client.take_all(tensor.buffer) == 2**28 - 1
    with pytest.raises(OwnershipError, match="can count only 268,435,455"):
        tensor.buffer.incref()
    client.give_back_all(tensor.buffer)
    assert tensor.buffer.counters == (1, 2**28 - 1, 2**28 - 1, 0, 0)


@pytest.mark.skipif("TENSORSCOPE_BUILT_CLIENT" in os.environ, reason="needs a compiler")
def test_a_cython_cell_needs_no_flags(run_python):
    pytest.importorskip("IPython")
    done = run_python(r"""
        import setuptools  # provides the distutils that Cython imports
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        shell.run_line_magic("load_ext", "Cython")
        shell.run_cell_magic("cython", "", '''
        from tensorscope.tensor cimport Buffer, decref, incref
        cdef Buffer buffer = Buffer(8)
        with nogil:
            incref(buffer)
            decref(buffer)
        print(buffer.counters)
        ''')
    """)
    assert "refcount=1, increfs=1, decrefs=1" in done.stdout


def test_importing_loads_no_other_library(run_python):
    done = run_python("""
        import sys
        import tensorscope._native.tensor.introspect
        from tensorscope.tensor import Tensor

        Tensor.zeros(4, "uint8")[1:].copy_from(b"abc")
        print({"numpy", "torch", "IPython"} & set(sys.modules))
    """)
    assert done.stdout == "set()\n"


@pytest.mark.parametrize(("mode", "pairs"), [(nullcontext, 500_000), (record_history, 10_000)])
def test_native_threads_lose_no_count(client, mode, pairs):
    tensor = Tensor.zeros(8, "uint8")
    workers = [client.Worker(tensor.buffer, pairs) for _ in range(4)]
    with mode():
        for worker in workers:
            worker.start()
        for _ in range(5000):
            tensor.share().release()
        assert [worker.join() for worker in workers] == [0] * 4
    total = 4 * (pairs + 1) + 5000
    assert tensor.buffer.counters == (1, total, total, 0, 0)
    counts = [event.refcount for event in tensor.buffer.history]
    assert set(np.abs(np.diff(counts))) <= {1}


@pytest.mark.parametrize("mode", [nullcontext, record_history])
def test_racing_for_the_last_reference_finalizes_once(client, eventually, mode):
    threads, alive = [], weakref.WeakSet()
    with mode():
        for round_number in range(300):
            counted = Witness(threads)
            alive.add(counted)
            workers = [client.Worker(counted, round_number) for _ in range(3)]
            for worker in workers:
                worker.start()
            del counted
            assert [worker.join() for worker in workers] == [0] * 3
    assert eventually(lambda: not alive)
    assert threads == [threading.get_ident()] * 300


def test_own_memory_goes_at_once_on_the_releasing_thread(client, new_bytes):
    with record_history(), Tensor.zeros(8, "uint8") as tensor:
        buffer, worker = tensor.buffer, client.Worker(tensor.__dlpack__(max_version=(1, 0)))
        tensor.release()
        worker.run()
    assert new_bytes() == 0
    event = buffer.history[-1]
    assert (event.what, event.gil_held, event.site) == ("end export", False, None)
    assert event.thread != threading.get_ident()


def test_more_releases_than_pythons_pending_calls_can_hold(client, eventually):
    threads = []
    workers = [client.Worker(Witness(threads)) for _ in range(200)]
    assert list(map(client.Worker.run, workers)) == [0] * 200
    assert eventually(lambda: len(threads) == 200)


def test_allocating_lets_go_while_the_main_thread_is_blocked(client):
    threads, seen = [], []

    def release_then_allocate():
        client.Worker(Witness(threads)).run()
        Buffer(1)
        seen.append(len(threads))

    thread = threading.Thread(target=release_then_allocate)
    thread.start()
    thread.join()
    assert seen == [1]


@pytest.mark.parametrize(
    "target", ["Buffer.wrap(Owner(8))", "Tensor.wrap(Owner(8)).__dlpack__(max_version=(1, 0))"]
)
@pytest.mark.parametrize(
    ("ending", "output"),
    [
        ("worker.run()", "let go\n"),
        ("atexit.register(worker.run)", "let go\n"),
        pytest.param(
            "worker.run_after_python_exits()",
            "",
            marks=pytest.mark.skipif(os.name == "nt", reason="a DLL's atexit can start no thread"),
        ),
        ("Closer.run = worker.run; sys.closer = Closer()", ""),
    ],
)
def test_the_last_release_at_exit(run_python, target, ending, output):
    done = run_python(f"""
        import atexit, functools, os, sys
        from primitives_client import Worker
        from tensorscope.tensor import Buffer, Tensor, record_history

        class Owner(bytearray):
            __del__ = staticmethod(functools.partial(os.write, 1, b"let go\\n"))

        class Closer:
            def __del__(self):
                self.run()

        recording = record_history()
        recording.__enter__()
        worker = Worker({target})
        survivor = Tensor.zeros(1, "int8")
        borrow = survivor.borrow()
        {ending}
    """)
    assert done.stdout.startswith(output)
    assert done.stderr == ""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_can_record_after_forking_beside_busy_threads(run_python):
    done = run_python("""
        import os
        from primitives_client import Worker
        from tensorscope.tensor import RefCounted, record_history

        counted = RefCounted()
        with record_history():
            Worker(counted, 10**9).start()
            for _ in range(10):
                if os.fork() == 0:
                    os._exit(len(RefCounted().history))
                print(os.waitstatus_to_exitcode(os.wait()[1]), end="", flush=True)
        os._exit(0)
    """)
    assert done.stdout == "1" * 10


def test_a_release_during_a_copy_frees_nothing_in_use(new_bytes):
    source = np.ones((1000, 1000), np.uint8).T
    for _ in range(10):
        target, started = Tensor.empty(source.size, "uint8"), threading.Event()
        releaser = threading.Thread(target=lambda t=target, s=started: (s.wait(), t.release()))
        releaser.start()
        started.set()
        with suppress(OwnershipError):
            target.copy_from(source)
        releaser.join()
        assert new_bytes() == 0
