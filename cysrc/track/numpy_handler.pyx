"""The slots of NumPy's default memory handler.

`PyDataMem_SetHandler` applies to one context, so it misses new threads and ends with an async
cell. The default handler's own function pointers serve every thread, and arrays of any age.
"""

from cpython.buffer cimport PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint8_t

from tensorscope._native.track.slots cimport slot_at

import os

from tensorscope.errors import UnsupportedError

# Positions in NumPy's C API table, and the versions of it in which they hold.
cdef enum:
    GET_ABI_VERSION = 0
    GET_FEATURE_VERSION = 211
    DEFAULT_HANDLER = 306
    NEWEST_ABI = 2
    FIRST_WITH_HANDLERS = 0x0F

ctypedef unsigned int (*GetVersion)() noexcept

# PyDataMem_Handler, version 1 (NEP 49).
cdef struct Handler:
    char name[127]
    uint8_t version
    void* context
    void* malloc
    void* calloc
    void* realloc
    void* free


def handler_slots(api_capsule):
    """The four slots by name, given NumPy's `_ARRAY_API`."""
    cdef void** api = <void**>PyCapsule_GetPointer(api_capsule, NULL)
    if (
        (<GetVersion>api[GET_ABI_VERSION])() >> 24 > NEWEST_ABI
        or (<GetVersion>api[GET_FEATURE_VERSION])() < FIRST_WITH_HANDLERS
    ):
        raise UnsupportedError("its C API is of an unknown version")

    capsule = <object>(<PyObject**>api[DEFAULT_HANDLER])[0]
    cdef Handler* handler = <Handler*>PyCapsule_GetPointer(capsule, "mem_handler")
    if handler.version != 1:
        raise UnsupportedError(f"its memory handler is of the unknown version {handler.version}")
    if not is_writable(<char*>&handler.version):
        raise UnsupportedError("its memory handler is read-only")
    return {
        "malloc": slot_at(&handler.malloc),
        "calloc": slot_at(&handler.calloc),
        "realloc": slot_at(&handler.realloc),
        "free": slot_at(&handler.free),
    }


cdef bint is_writable(char* byte) except -1:
    """Have the kernel write the byte over itself: it returns an error where we would crash."""
    source, sink = os.pipe()
    with open(source, "rb", buffering=0) as reader, open(sink, "wb", buffering=0) as writer:
        writer.write(byte[:1])
        try:
            return reader.readinto(PyMemoryView_FromMemory(byte, 1, PyBUF_WRITE)) == 1
        except OSError:
            return False
