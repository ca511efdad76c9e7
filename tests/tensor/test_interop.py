"""Round trips with real libraries, and the fine print of both protocols."""

import array
import ctypes
import gc
import hashlib
import io
import mmap
import pickle
import weakref

import numpy as np
import pytest

from tensorscope import Tensor
from tensorscope.errors import Error, OwnershipError, UsageError

NUMERIC = list("?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"])
IN_DLPACK = [code for code in NUMERIC if code not in "gG"]
needs_dlpack_1 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="NumPy lacks parts of DLPack 1.0"
)


class OnlyDLPack:
    def __init__(self, inner):
        self.__dlpack__ = inner.__dlpack__
        self.__dlpack_device__ = inner.__dlpack_device__


class LegacyProducer:
    def __init__(self, inner):
        self.__dlpack__ = lambda: inner.__dlpack__()


class Versioned(ctypes.Structure):
    _fields_ = (
        *(("major", ctypes.c_uint32), ("minor", ctypes.c_uint32)),
        *(("context", ctypes.c_void_p), ("deleter", ctypes.c_void_p), ("flags", ctypes.c_uint64)),
        *(("data", ctypes.c_void_p), ("device", ctypes.c_int32), ("device_id", ctypes.c_int32)),
        *(("ndim", ctypes.c_int32), ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8)),
        ("lanes", ctypes.c_uint16),
        *(("shape", ctypes.c_void_p), ("strides", ctypes.c_void_p), ("offset", ctypes.c_uint64)),
    )


def contents(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    return Versioned.from_address(get_pointer(capsule, b"dltensor_versioned"))


@pytest.mark.parametrize("dtype", [*NUMERIC, ">i2", ">u8", ">f2", ">f4", ">c16"])
def test_every_dtype_crosses_the_buffer_protocol(dtype):
    source = np.arange(6).astype(dtype).reshape(2, 3)[::-1, ::2]
    tensor = Tensor.wrap(source)
    back = np.asarray(tensor)
    np.testing.assert_array_equal(back, source, strict=True)
    assert (back.ctypes.data, tensor.strides) == (source.ctypes.data, source.strides)
    assert tensor.dtype == Tensor.empty(1, dtype).dtype == source.dtype


@pytest.mark.parametrize("dtype", IN_DLPACK)
@pytest.mark.parametrize("producer", [OnlyDLPack, LegacyProducer, np.ndarray.__dlpack__])
def test_every_dtype_comes_in_by_dlpack(dtype, producer):
    source = np.arange(6).astype(dtype).reshape(2, 3)[::-1].T
    back = np.asarray(Tensor.wrap(producer(source)))
    np.testing.assert_array_equal(back, source, strict=True)
    assert back.ctypes.data == source.ctypes.data


@pytest.mark.parametrize("dtype", IN_DLPACK)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_dtype_goes_out_by_dlpack(dtype, shape):
    source = np.ones(shape, dtype)
    back = np.from_dlpack(Tensor.wrap(source).T)
    np.testing.assert_array_equal(back, source.T, strict=True)
    assert np.shares_memory(back, source) or not source.size


@pytest.mark.parametrize(
    ("source", "dtype", "shape"),
    [
        (b"ab", "uint8", (2,)),
        (array.array("h", [1]), "int16", (1,)),
        ((ctypes.c_float * 2 * 3)(), "float32", (3, 2)),
        (ctypes.c_int64(), "int64", ()),
        (mmap.mmap(-1, 16), "uint8", (16,)),
        (np.broadcast_to(np.float16(1), (5, 5)), "float16", (5, 5)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_buffers(source, dtype, shape):
    tensor = Tensor.wrap(source)
    assert (tensor.dtype, tensor.shape, bytes(tensor)) == (dtype, shape, bytes(source))


@pytest.mark.parametrize(
    "consume", [np.asarray, np.frombuffer, np.from_dlpack, memoryview, pickle.PickleBuffer]
)
def test_an_export_is_an_owner(consume, new_bytes):
    with Tensor.zeros(4, "float64") as tensor:
        buffer, consumer = tensor.buffer, consume(tensor)
        assert (buffer.refcount, buffer.counters.exports) == (2, 1)
        tensor[1] = 5
    assert (np.asarray(consumer).tolist(), new_bytes()) == ([0, 5, 0, 0], 32)
    del consumer
    assert (buffer.counters.exports, new_bytes()) == (0, 0)


@pytest.mark.parametrize("source_of", [Tensor.share, Tensor.borrow, lambda t: t.buffer])
def test_the_ndarray_constructor_keeps_its_memory_without_an_export(source_of, new_bytes):
    with Tensor.zeros(4, "int8") as tensor:
        source = source_of(tensor)
        array = np.ndarray(4, np.int8, buffer=source)
        assert not tensor.refcount_is_one()
    if isinstance(source, Tensor):
        source.release()
    del source
    assert (array.tolist(), new_bytes()) == ([0] * 4, 4)
    del array
    assert new_bytes() == 0


def test_buffer_requests_are_met_or_refused():
    tensor = Tensor.zeros((2, 2), "uint8")
    assert io.BytesIO(b"abcd").readinto(tensor) == 4
    assert hashlib.sha256(tensor).digest() == hashlib.sha256(b"abcd").digest()
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.sha256(tensor.T)
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"ab").readinto(Tensor.wrap(b"cd"))
    assert tensor.refcount_is_one()


@needs_dlpack_1
def test_read_only_is_honoured_both_ways():
    source = np.arange(3)
    assert not Tensor.wrap(OnlyDLPack(source)).readonly
    assert Tensor.wrap(LegacyProducer(source)).readonly
    source.flags.writeable = False
    tensor = Tensor.wrap(OnlyDLPack(source))
    assert not np.asarray(tensor).flags.writeable
    assert not np.from_dlpack(tensor).flags.writeable
    with pytest.raises(BufferError, match="legacy capsule"):
        tensor.__dlpack__()


@pytest.mark.parametrize("version", [None, (0, 8), (1, 0), (2, 0)])
def test_a_capsule_is_consumed_once(version):
    tensor = Tensor.zeros(2, "int8")
    capsule = tensor.__dlpack__(max_version=version)
    assert ("versioned" in repr(capsule)) == (version is not None and version >= (1, 0))
    with Tensor.wrap(capsule), pytest.raises(OwnershipError, match="already used"):
        Tensor.wrap(capsule)
    assert tensor.refcount_is_one()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("device", 2, "device 2: move it to the CPU"),
        ("major", 2, "DLPack 2.x"),
        ("lanes", 4, "4 lanes"),
        ("code", 10, "type 10"),
        ("ndim", -1, "dimensions"),
        ("data", None, "no data"),
    ],
)
def test_a_refused_capsule_is_still_cleaned_up(field, value, message):
    tensor = Tensor.zeros(2, "int8")
    capsule = tensor.__dlpack__(max_version=(1, 0))
    setattr(contents(capsule), field, value)
    with pytest.raises(UsageError, match=message):
        Tensor.wrap(capsule)
    del capsule
    assert tensor.refcount_is_one()


def test_null_strides_and_a_byte_offset():
    source = np.arange(8, dtype=np.int16)
    capsule = Tensor.wrap(source)[:4].reshape(2, 2).__dlpack__(max_version=(1, 0))
    contents(capsule).strides, contents(capsule).offset = None, 6
    assert np.asarray(Tensor.wrap(capsule)).tolist() == [[3, 4], [5, 6]]


def test_a_producer_on_another_device_is_not_asked_for_memory():
    class OnCuda:
        __dlpack__ = None

        def __dlpack_device__(self):
            return (2, 0)

    with pytest.raises(UsageError, match="move it to the CPU"):
        Tensor.wrap(OnCuda())


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.zeros(2, "g"), {}, "no longdouble"),
        (np.zeros(2, np.dtype("i4").newbyteorder()), {}, "no .i4"),
        (np.zeros(2), {"stream": 1}, "no streams"),
        (np.zeros(2), {"dl_device": (2, 0)}, "only to the CPU"),
    ],
)
def test_refused_dlpack_exports(source, options, message):
    tensor = Tensor.wrap(source)
    with pytest.raises(BufferError, match=message) as caught:
        tensor.__dlpack__(**options)
    assert isinstance(caught.value, Error)
    assert tensor.buffer.refcount == 1


@pytest.mark.parametrize(
    "source",
    [
        np.arange(3)[::-1],
        np.ones(3, [("a", "i4"), ("b", "i1")])["a"],
        np.frombuffer(bytearray(range(9)), "i4", offset=1),
    ],
    ids=["reversed", "uneven", "misaligned"],
)
def test_awkward_layouts_leave_only_as_a_flagged_copy(source):
    tensor = Tensor.wrap(source)
    with pytest.raises(BufferError, match="copy=True"):
        tensor.__dlpack__()
    capsule = tensor.__dlpack__(max_version=(1, 0), copy=True)
    assert contents(capsule).flags == 2
    copy = np.asarray(Tensor.wrap(capsule))
    assert copy.tolist() == source.tolist()
    assert not np.shares_memory(copy, source)


@pytest.mark.parametrize("dtype", ["bool", "int64", "float16", "bfloat16", "complex64"])
def test_torch(dtype, new_bytes, eventually):
    torch = pytest.importorskip("torch")
    source = torch.arange(6).to(getattr(torch, dtype)).reshape(2, 3).T
    back = torch.from_dlpack(Tensor.wrap(source))
    assert (back.data_ptr(), back.stride()) == (source.data_ptr(), source.stride())
    assert torch.equal(back, source)

    with Tensor.empty((3, 2), dtype) as ours:
        theirs = torch.from_dlpack(ours)
        ours.copy_from(source)
        assert ours.buffer.refcount == 2
    assert torch.equal(theirs, source)
    del theirs
    assert new_bytes() == 0

    owner = np.zeros(2)
    weak, theirs = weakref.ref(owner), torch.from_dlpack(Tensor.wrap(owner))
    del owner, theirs  # torch calls the deleter without the GIL
    assert eventually(lambda: weak() is None)


def test_torch_frombuffer_is_an_owner(new_bytes):
    torch = pytest.importorskip("torch")
    with Tensor.zeros(4, "uint8") as ours:
        theirs = torch.frombuffer(ours, dtype=torch.uint8)
    assert new_bytes() == 4
    del theirs, ours
    assert new_bytes() == 0


def test_what_torch_cannot_give_or_take():
    torch = pytest.importorskip("torch")
    with pytest.raises(UsageError, match="detach"):
        Tensor.wrap(torch.ones(2, requires_grad=True))
    with pytest.raises(UsageError, match="cannot wrap this Tensor"):
        Tensor.wrap(torch.ones(2, device="meta"))
    with pytest.raises(BufferError, match="copy=True"):
        torch.from_dlpack(Tensor.zeros(2, "float32")[::-1])


def test_numpy_is_told_that_bfloat16_needs_dlpack():
    with pytest.raises(BufferError, match="no bfloat16: use DLPack"):
        np.asarray(Tensor.zeros(2, "bfloat16"))


@pytest.mark.parametrize("dtype", ["int32", "float32", "bfloat16"])
def test_jax(dtype, new_bytes, eventually):
    jnp = pytest.importorskip("jax.numpy")
    source = jnp.arange(64, dtype=dtype)
    wrapped = Tensor.wrap(source)
    assert (wrapped.dtype, wrapped.readonly) == (source.dtype, True)
    capsule = wrapped.__dlpack__(max_version=(1, 0))
    assert contents(capsule).data == source.unsafe_buffer_pointer()

    with Tensor.empty(64, dtype) as ours:
        ours.copy_from(wrapped)
        theirs = jnp.from_dlpack(ours)
        assert ours.buffer.counters.exports == 1
    assert theirs.tolist() == source.tolist()
    del theirs
    gc.collect()
    assert eventually(lambda: new_bytes() == 0)


def test_jax_takes_a_tensor_as_an_array():
    jnp = pytest.importorskip("jax.numpy")
    assert jnp.asarray(Tensor.wrap(b"ab")).tolist() == list(b"ab")


def test_pyarrow(new_bytes):
    pa = pytest.importorskip("pyarrow")
    source = pa.array([1, 2, 3], pa.int32())
    wrapped = Tensor.wrap(source[1:])
    assert (np.asarray(wrapped).tolist(), wrapped.readonly) == ([2, 3], True)
    assert np.asarray(wrapped).ctypes.data == source.buffers()[1].address + 4
    with pytest.raises(UsageError, match="null"):
        Tensor.wrap(pa.array([1, None]))

    with Tensor.zeros(2, "int32") as ours:
        theirs = pa.Array.from_buffers(pa.int32(), 2, [None, pa.py_buffer(ours)])
        ours.copy_from(wrapped)
    assert (theirs.to_pylist(), new_bytes()) == ([2, 3], 8)
    del theirs
    assert new_bytes() == 0
