"""The C-level interfaces that other native modules build on."""

import ctypes
import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tensorscope import track
from tensorscope.adapters.numpy import allocator as numpy_allocator
from tensorscope.capture import tracking
from tensorscope.capture.tracking import Recording

SOURCES = Path(__file__).parents[2] / "cysrc"


def compile_library(source, *flags):
    library = source.with_suffix(".so")
    include = sysconfig.get_path("include")
    command = ["cc", "-shared", "-fPIC", "-w", f"-I{include}", *flags, source, "-o", library]
    subprocess.run(command, check=True)
    return library


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("builds an extension with Linux's compiler options")
    folder = tmp_path_factory.mktemp("client")
    shutil.copytree(SOURCES / "track", folder / "tensorscope/_native/track")
    for package in (folder / "tensorscope").glob("**/"):
        (package / "__init__.py").touch()
    source = shutil.copy(Path(__file__).with_name("client.pyx"), folder)
    subprocess.run([sys.executable, "-m", "cython", "-3", source], cwd=folder, check=True)
    spec = importlib.util.spec_from_file_location("client", compile_library(folder / "client.c"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_native_code_records_its_buffers_without_the_gil(client, here):
    earlier = client.allocate(10**6)
    with track() as run:
        address, line = client.allocate(2 * 10**6), here()
        (block,) = tracking.live_blocks()
        client.release(address)
        client.release(earlier)
    assert (block.address, block.library, block.site.line) == (address, "tensorscope", line)
    assert (run.allocated_bytes, run.freed_bytes) == (2 * 10**6, 2 * 10**6)


@pytest.mark.parametrize("on", list(itertools.permutations(["tracker", "other"])))
@pytest.mark.parametrize("off", list(itertools.permutations(["tracker", "other"])))
def test_two_features_share_a_slot_in_any_order(client, on, off):
    (slot,) = numpy_allocator.slots()["malloc"]
    original, active = slot.target, set()
    for name in (*on, *off):
        active ^= {name}
        if name == "other":
            (slot.insert if name in active else slot.remove)(client.REFUSING_MALLOC)
        elif name in active:
            recording = Recording(0)
        else:
            recording.stop()
            tracking.TRACKER.release()

        if "other" in active:
            with pytest.raises(MemoryError):
                np.empty(123456, np.uint8)
        array = np.empty(1000, np.uint8)
        assert len(tracking.live_blocks()) == ("tracker" in active)
        del array
    assert slot.target == original


@pytest.mark.parametrize("binding", ["-Wl,-z,lazy", "-Wl,-z,now,-z,relro", "-fno-plt"])
def test_import_slots_of_every_kind_can_be_hooked(linux_build, client, tmp_path, binding):
    from tensorscope._native.linux.import_slots import import_slots

    source = tmp_path / "caller.c"
    source.write_text("int getpid(void); int call(void) { return getpid(); }")
    path = str(compile_library(source, binding))
    # ctypes itself always binds at once.
    dlopen = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int)(
        ("dlopen", ctypes.CDLL(None))
    )
    library = ctypes.CDLL(path, handle=dlopen(path.encode(), os.RTLD_LAZY))

    def protections():
        maps = Path("/proc/self/maps").read_text().splitlines()
        return [line.split()[:2] for line in maps if line.endswith(path)]

    before = protections()
    (slot,) = import_slots("getpid", path)
    slot.insert(client.PLUS_ONE)
    assert [library.call(), library.call()] == [os.getpid() + 1] * 2
    assert protections() == before
    slot.remove(client.PLUS_ONE)
    assert library.call() == os.getpid()
    assert slot.library == path
    assert slot in import_slots("getpid")
    assert import_slots("no_such_function") == []
