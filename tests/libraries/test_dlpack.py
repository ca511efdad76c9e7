"""Capsules from producers that are not at hand, built here field by field."""

import ctypes
import struct

import pytest

import tensorscope as ts

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
NAME = ctypes.create_string_buffer(b"dltensor_versioned")
SHAPE = ctypes.c_int64(1000)


@pytest.fixture
def capsule():
    structs = []

    def make(device_type, data=1 << 44, major=1):
        """A vector of 1,000 floats."""
        tensor = struct.pack(
            "QiiiBBHQQQ", data, device_type, 0, 1, 2, 32, 1, ctypes.addressof(SHAPE), 0, 0
        )
        structs.append(
            ctypes.create_string_buffer(struct.pack("IIQQQ", major, 0, 0, 0, 0) + tensor)
        )
        return new_capsule(ctypes.addressof(structs[-1]), ctypes.addressof(NAME), None)

    return make


def buffers_of(snapshot):
    return [each for each in snapshot.buffers if each.library == "dlpack"]


@pytest.mark.parametrize(
    ("device_type", "device"), [(1, "cpu"), (3, "cpu"), (13, "cuda:0"), (99, "dlpack99:0")]
)
def test_only_the_hosts_memory_counts_as_the_hosts(capsule, device_type, device):
    (buffer,) = buffers_of(ts.snapshot({"x": capsule(device_type)}))
    assert (buffer.device, buffer.nbytes) == (device, 4000)


def test_metals_handles_are_not_taken_for_addresses(capsule):
    snapshot = ts.snapshot({"x": capsule(8, 1 << 44), "y": capsule(8, (1 << 44) + 16)})
    assert [snapshot.variables[name].freed_bytes for name in "xy"] == [4000, 4000]


def test_another_major_version_is_not_read(capsule):
    snapshot = ts.snapshot({"x": capsule(1, major=2)})
    assert (buffers_of(snapshot), snapshot.notes) == (
        [],
        ("A capsule of DLPack 2 could not be read.",),
    )
