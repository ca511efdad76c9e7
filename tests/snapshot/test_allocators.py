"""Free memory is counted and returned under each malloc that users preload."""

import ctypes.util
import os

import pytest
from looking import MB, in_new_process

pytest.importorskip("tensorscope._native.linux.malloc")


@pytest.mark.parametrize("library", ["tcmalloc_minimal", "jemalloc"])
def test_a_preloaded_allocator(library):
    if (path := ctypes.util.find_library(library)) is None:
        pytest.skip(f"{library} is not installed")
    source = """
        import numpy as np, psutil, tensorscope as ts
        arrays = [np.ones(25_000) for _ in range(2000)]
        del arrays
        before = psutil.Process().memory_info().rss
        free = ts.snapshot()._heap.process.allocator_free_bytes
        ts.free("cycle")
        print(free, before - psutil.Process().memory_info().rss)
    """
    # Or each would hand the memory back by itself, at a time of its own choosing.
    patient = {"MALLOC_CONF": "dirty_decay_ms:-1", "TCMALLOC_RELEASE_RATE": "0"}
    environment = {**os.environ, **patient, "LD_PRELOAD": path}
    free, returned = map(int, in_new_process(source, env=environment).split())
    assert free == pytest.approx(400 * MB, rel=0.1)
    assert returned == pytest.approx(400 * MB, rel=0.1)
