"""What is hooked, when, and how it gets along with everything else."""

import bdb
import ctypes
import os
import re
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

from tensorscope import track
from tensorscope._native.track import recorder
from tensorscope._native.track.numpy_handler import handler_slots
from tensorscope.adapters.numpy import allocator as numpy_allocator
from tensorscope.adapters.torch import allocator as torch_allocator
from tensorscope.capture import tracking
from tensorscope.errors import UnsupportedError

MB = 10**6

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def numpy_api():
    core = sys.modules.get("numpy._core._multiarray_umath") or np.core._multiarray_umath
    return (ctypes.c_void_p * 307).from_address(capsule_pointer(core._ARRAY_API, None))


def numpy_handler_address():
    return capsule_pointer(ctypes.py_object.from_address(numpy_api()[306]).value, b"mem_handler")


def numpy_functions():
    """malloc, calloc, realloc and free, read without the code under test."""
    return (ctypes.c_void_p * 4).from_address(numpy_handler_address() + 136)


def state():
    return list(numpy_functions()), recorder.CODE_DEALLOC_SLOT.target, list(sys.meta_path)


def test_everything_is_restored():
    before = state()
    with track():
        assert all(now != then for now, then in zip(state(), before, strict=True))
        np.ones(MB)
    assert state() == before


def test_hooks_leave_with_the_last_buffer_of_a_finished_run():
    before = state()
    with track():
        survivor = np.ones(MB)
    del survivor
    assert tracking.live_blocks() == []
    assert state() == before


def test_torch_slots_are_restored(torch):
    slots = [slot for found in torch_allocator.slots().values() for slot in found]
    before = [slot.target for slot in slots]
    with track():
        assert not {slot.target for slot in slots} & set(before)
    assert [slot.target for slot in slots] == before


def test_tracking_imports_no_library_and_importing_hooks_nothing(run_script):
    output = run_script("""
        import sys
        finders = list(sys.meta_path)
        from tensorscope import track
        from tensorscope.capture import tracking
        assert sys.meta_path == finders and tracking.threshold() is None
        with track(cuda=True):
            tracking.live_blocks()
        print(*{"numpy", "torch", "jax", "matplotlib", "IPython"} & set(sys.modules))
    """)
    assert output.strip() == ""


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_library_imported_later_is_hooked(library, run_script, request):
    if library == "torch":
        request.getfixturevalue("torch")
    output = run_script(f"""
        from tensorscope import track
        with track("1 MB") as run:
            import {library} as library
            x = library.ones(10**6, dtype=library.uint8)
        loaders = type(library.__loader__).__name__, type(library.__spec__.loader).__name__
        print(run.kept_bytes, run.peak_lines[0].site.line, run.notes, *set(loaders))
    """)
    assert output.strip() == "1000000 4 () SourceFileLoader"


def test_a_failed_probe_leaves_the_allocator_untouched(monkeypatch):
    monkeypatch.setattr(numpy_allocator.ALLOCATOR, "allocate", bytearray)
    before = list(numpy_functions())
    with track() as run:
        assert list(numpy_functions()) == before
        np.ones(MB)
    note = "NumPy buffers are not tracked: it uses an allocator other than its default one"
    assert f"{note} (NumPy {np.__version__})" in run.notes
    assert run.allocated_bytes == 0


def test_the_portable_build_says_that_torch_needs_linux(monkeypatch):
    version = pytest.importorskip("torch").__version__
    monkeypatch.setattr(torch_allocator, "_elf", None)
    with track() as run:
        np.empty(MB, np.uint8)
    assert run.notes == (f"torch buffers are not tracked: that needs Linux (torch {version})",)
    assert run.peak_bytes == MB


@pytest.mark.skipif(os.name != "posix", reason="maps a file read-only")
def test_a_read_only_handler_is_refused(tmp_path):
    path = tmp_path / "handler"
    path.write_bytes(ctypes.string_at(numpy_handler_address(), 168))
    sealed = np.memmap(path, mode="r")
    name = ctypes.create_string_buffer(b"mem_handler")
    handler = ctypes.py_object(new_capsule(sealed.ctypes.data, name, None))
    api = (ctypes.c_void_p * 307)(*numpy_api())
    api[306] = ctypes.addressof(handler)
    with pytest.raises(UnsupportedError, match="read-only"):
        handler_slots(new_capsule(api, None, None))


def test_another_tool_that_hooks_numpy_after_us_is_not_cut_off():
    functions, before, sizes = numpy_functions(), state(), []
    malloc_type = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    with track():
        ours = functions[0]
        theirs = malloc_type(lambda ctx, size: sizes.append(size) or malloc_type(ours)(ctx, size))
        functions[0] = ctypes.cast(theirs, ctypes.c_void_p).value
    try:
        np.empty(MB, np.uint8)
        with track() as run:
            np.empty(2 * MB, np.uint8)
    finally:
        functions[0] = ours
    assert {MB, 2 * MB} <= set(sizes)
    assert run.allocated_bytes == 2 * MB
    with track():
        pass
    assert state() == before


def test_memray_may_start_and_stop_in_any_order(torch, tmp_path):
    memray = pytest.importorskip("memray")

    def allocate():
        return np.empty(MB, np.uint8), torch.empty(3 * MB, dtype=torch.uint8)

    with track() as outside:
        kept = allocate()
        with memray.Tracker(tmp_path / "inside.bin"):
            del kept
            allocate()
        allocate()
    with memray.Tracker(tmp_path / "outside.bin"), track() as inside:
        allocate()
    assert (outside.allocated_bytes, outside.kept_bytes) == (12 * MB, 0)
    assert (inside.allocated_bytes, inside.kept_bytes) == (4 * MB, 0)
    for capture in ("inside.bin", "outside.bin"):
        records = memray.FileReader(tmp_path / capture).get_allocation_records()
        assert {MB, 3 * MB} <= {record.size for record in records}


def test_lines_are_right_under_a_stepping_debugger(block_of, here):
    class Stepper(bdb.Bdb):
        def user_line(self, frame):
            stops.append(frame.f_lineno)
            self.set_step()

    def work():
        return np.empty(MB), here()

    stops = []
    with track():
        array, line = Stepper().runcall(work)
        assert block_of(array).site.line == line
    assert line in stops


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_threads_allocate_goes_on_tracking():
    stop = threading.Event()

    def churn():
        while not stop.is_set():
            np.fromstring("1 " * 50_000, sep=" ")
            tracking.live_blocks()

    with track(0):
        thread = threading.Thread(target=churn)
        thread.start()
        statuses = set()
        for _ in range(25):
            if (child := os.fork()) == 0:
                try:
                    signal.alarm(20)
                    with track() as run:
                        np.empty(MB, np.uint8)
                    os._exit(run.peak_bytes != MB)
                finally:
                    os._exit(2)
            statuses.add(os.waitpid(child, 0)[1])
        stop.set()
        thread.join()
    assert statuses == {0}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_dataloader_workers_run_and_are_not_counted(torch):
    class Squares(torch.utils.data.Dataset):
        def __len__(self):
            return 16

        def __getitem__(self, i):
            return torch.from_numpy(np.full(50_000, i)) ** 2

    loader = torch.utils.data.DataLoader(Squares(), 4, num_workers=2, timeout=30)
    with track() as run:
        firsts = [value for batch in loader for value in batch[:, 0].tolist()]
    assert firsts == [i * i for i in range(16)]
    assert run.allocated_bytes == 0


def test_exiting_while_a_daemon_thread_allocates(run_script):
    output = run_script("""
        import threading, time, numpy as np
        from tensorscope.capture.tracking import Recording
        recording = Recording(0)
        def churn():
            while True:
                np.fromstring("1 " * 500_000, sep=" ")
        threading.Thread(target=churn, daemon=True).start()
        while not recording.usage().allocated_bytes:
            time.sleep(0.01)
        print("allocating")
    """)
    assert output.strip() == "allocating"


def test_zeros_stay_lazy():
    resident = psutil.Process().memory_info().rss
    with track() as run:
        zeros = np.zeros(1000 * MB, np.uint8)
    assert run.kept_bytes == zeros.nbytes
    assert psutil.Process().memory_info().rss - resident < 20 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_huge_pages_are_still_asked_for():
    def is_advised(array):
        middle = array.ctypes.data + array.nbytes // 2
        mappings = r"^([\da-f]+)-([\da-f]+) .*?^VmFlags:([^\n]*)"
        found = re.findall(mappings, Path("/proc/self/smaps").read_text(), re.M | re.S)
        return any(int(a, 16) <= middle < int(b, 16) and " hg" in flags for a, b, flags in found)

    if not is_advised(np.empty(64 * MB, np.uint8)):
        pytest.skip("NumPy does not use huge pages here")
    with track():
        assert is_advised(np.empty(64 * MB, np.uint8))
