"""Python's side of hoard.cpp, and the ground truth for tests that run in a process of their own."""

import ctypes
import gc
import os
import re
from pathlib import Path

from tensorscope.capture.allocators import malloc_figures

library = ctypes.CDLL(os.environ["HOARD"])


class Store:
    def __init__(self, kind, nbytes, extra=None):
        make = library[kind]
        make.restype, make.argtypes = ctypes.c_void_p, [ctypes.c_size_t, ctypes.c_void_p]
        self.handle = ctypes.c_void_p(make(nbytes, extra))

    def __del__(self, destroy=library.destroy):
        destroy(self.handle)


def resident():
    """The process's own pages, once glibc has given back what it can."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def freed_by_deleting(namespace, name, is_another_threads=False):
    """glibc does not trim the end of another thread's heap, so there its own count must do."""
    measure = (lambda: malloc_figures().used) if is_another_threads else resident
    before = measure()
    del namespace[name]
    return before - measure()
