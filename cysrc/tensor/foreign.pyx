"""Take other libraries' memory without a copy, through the buffer protocol or DLPack."""

cimport cython
from cpython.buffer cimport PyBuffer_IsContiguous, PyObject_CheckBuffer
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from cpython.pycapsule cimport (
    PyCapsule_CheckExact,
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_SetName,
)
from libc.string cimport strchr

from .dlpack cimport (
    DL_CPU,
    DL_CUDA_HOST,
    DL_MAJOR,
    DL_MINOR,
    DL_READ_ONLY,
    DL_ROCM_HOST,
    DLTensor,
)
from .dtypes cimport as_dtype, dtype_of_dlpack, dtype_of_format
from .layout cimport anchor, as_integer, blank_layout, measure, pack, packed_layout

from tensorscope.errors import Error, OwnershipError, UsageError

from .errors import WrongTypeError


@cython.final
@cython.no_gc_clear
cdef class Lease:
    """Keeps foreign memory valid for as long as it lives."""

    def __dealloc__(self):
        if self.legacy != NULL and self.legacy.deleter != NULL:
            self.legacy.deleter(self.legacy)
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)


cdef Lease lease_memory(object source, bint typed):
    """Unless `typed`, contiguous items of any plain format will do, and count as bytes."""
    if PyCapsule_CheckExact(source):
        return lease_capsule(source)
    if PyObject_CheckBuffer(source):
        try:
            view = PyMemoryView_FromObject(source)
        except Exception as error:
            # JAX has both protocols, but offers bfloat16 only through DLPack.
            if not hasattr(source, "__dlpack__"):
                raise refusal(source, error)
        else:
            return lease_view(view, typed)
    if not hasattr(source, "__dlpack__"):
        raise WrongTypeError(
            f"cannot wrap a {type(source).__name__}: it has neither the buffer protocol nor DLPack"
        )
    try:
        capsule = request_capsule(source)
    except Exception as error:
        raise refusal(source, error)
    return lease_capsule(capsule)


cdef object refusal(object source, object error):
    if isinstance(error, Error):
        return error
    reason = str(error).partition("\n")[0]
    return UsageError(f"cannot wrap this {type(source).__name__}: {reason}")


cdef Lease lease_view(object view, bint typed):
    # A memoryview and not a bare Py_buffer, so that the collector sees the edge to the owner.
    cdef Py_buffer* memory = PyMemoryView_GET_BUFFER(view)
    cdef Layout layout
    cdef int axis
    if holds_objects(memory.format):
        raise WrongTypeError("cannot wrap an array of Python objects")
    if memory.suboffsets != NULL:
        raise UsageError("cannot wrap a buffer that is an array of pointers to rows")
    if typed:
        layout = blank_layout(dtype_of_format(memory.format, memory.itemsize), memory.ndim)
        for axis in range(memory.ndim):
            layout.shape[axis], layout.strides[axis] = memory.shape[axis], memory.strides[axis]
        measure(layout)
    elif PyBuffer_IsContiguous(memory, b"A"):
        layout = packed_layout(as_dtype("uint8"), memory.len)
    else:
        raise UsageError("a Buffer needs contiguous memory: Tensor.wrap takes strides")
    cdef Lease lease = Lease.__new__(Lease)
    locate(lease, <char*>memory.buf, layout)
    lease.writable = not memory.readonly
    lease.view = view
    return lease


cdef bint holds_objects(const char* format) except -1:
    if strchr(format, b"O") == NULL:
        return False
    outside_field_names = (<bytes>format).split(b":")[::2]
    return b"O" in b"".join(outside_field_names)


cdef object request_capsule(object producer):
    if hasattr(producer, "__dlpack_device__"):
        require_host_memory(producer.__dlpack_device__()[0])
    try:
        return producer.__dlpack__(max_version=(DL_MAJOR, DL_MINOR), copy=False)
    except TypeError as error:
        if type(error) is not TypeError:  # a real refusal, such as pyarrow's of nulls
            raise
    return producer.__dlpack__()  # It predates DLPack 1.0 and those arguments.


cdef Lease lease_capsule(object capsule):
    """A capsule that is refused stays unconsumed, so its own destructor cleans up."""
    cdef DLManagedTensorVersioned* versioned
    cdef DLManagedTensor* legacy
    # Allocating can run a finalizer, so it comes before the capsule is checked.
    cdef Lease lease = Lease.__new__(Lease)
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        versioned = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if versioned.major != DL_MAJOR:
            raise UsageError(f"cannot read DLPack {versioned.major}.x, only {DL_MAJOR}.x")
        read_tensor(lease, &versioned.tensor)
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        lease.versioned = versioned
        lease.writable = not versioned.flags & DL_READ_ONLY
    elif PyCapsule_IsValid(capsule, "dltensor"):
        legacy = <DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor")
        read_tensor(lease, &legacy.tensor)
        PyCapsule_SetName(capsule, "used_dltensor")
        lease.legacy = legacy
        lease.writable = False  # It cannot say whether writing is allowed.
    elif (
        PyCapsule_IsValid(capsule, "used_dltensor")
        or PyCapsule_IsValid(capsule, "used_dltensor_versioned")
    ):
        raise OwnershipError("this DLPack capsule was already used: each can be consumed once")
    else:
        raise WrongTypeError(f"expected a DLPack capsule, not {capsule!r}")
    return lease


cdef int read_tensor(Lease lease, DLTensor* tensor) except -1:
    require_host_memory(tensor.device.type)
    cdef Layout layout = blank_layout(dtype_of_dlpack(tensor.dtype), tensor.ndim)
    cdef int axis
    for axis in range(layout.ndim):
        layout.shape[axis] = as_integer(tensor.shape[axis], "a length")
        if tensor.strides != NULL:
            stride = <object>tensor.strides[axis] * layout.dtype.itemsize
            layout.strides[axis] = as_integer(stride, "a stride")
    measure(layout)
    if tensor.strides == NULL:
        pack(layout)
    if tensor.data == NULL and layout.size:
        raise UsageError(f"this DLPack tensor is {layout.describe()} but has no data")
    return locate(lease, <char*>tensor.data + tensor.byte_offset, layout)


cdef int require_host_memory(object device) except -1:
    if device not in (DL_CPU, DL_CUDA_HOST, DL_ROCM_HOST):
        raise UsageError(f"cannot wrap memory on DLPack device {int(device)}: move it to the CPU")
    return 0


cdef int locate(Lease lease, char* first_element, Layout layout) except -1:
    lease.span = anchor(layout)
    lease.base = first_element - layout.offset
    lease.layout = layout
    return 0
