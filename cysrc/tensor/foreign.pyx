"""Take other libraries' memory without a copy, through the buffer protocol or DLPack."""

cimport cython
from cpython.buffer cimport (
    PyBUF_RECORDS_RO,
    PyBuffer_IsContiguous,
    PyBuffer_Release,
    PyObject_CheckBuffer,
    PyObject_GetBuffer,
)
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


cdef extern from *:
    """
    #define forget_exporter(view) ((view)->obj = NULL)
    """
    void forget_exporter(Py_buffer* view)


@cython.final
@cython.no_gc_clear
cdef class Lease:
    """Keeps foreign memory valid for as long as it lives."""

    def __dealloc__(self):
        PyBuffer_Release(&self.view)
        if self.legacy != NULL and self.legacy.deleter != NULL:
            self.legacy.deleter(self.legacy)
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)


cdef Lease lease_memory(object source, bint typed):
    """Unless `typed`, contiguous items of any plain format will do, and count as bytes."""
    cdef Lease lease = Lease.__new__(Lease)
    if PyCapsule_CheckExact(source):
        return take_capsule(lease, source)
    if PyObject_CheckBuffer(source):
        try:
            take_view(lease, source)
        except Exception as error:
            # JAX has both protocols, but offers bfloat16 only through DLPack.
            if not hasattr(source, "__dlpack__"):
                raise refusal(source, error)
        else:
            return read_view(lease, typed)
    if not hasattr(source, "__dlpack__"):
        raise WrongTypeError(
            f"cannot wrap a {type(source).__name__}: it has neither the buffer protocol nor DLPack"
        )
    try:
        capsule = request_capsule(source)
    except Exception as error:
        raise refusal(source, error)
    return take_capsule(lease, capsule)


cdef object refusal(object source, object error):
    if isinstance(error, Error):
        return error
    reason = str(error).partition("\n")[0]
    return UsageError(f"cannot wrap this {type(source).__name__}: {reason}")


cdef int take_view(Lease lease, object source) except -1:
    if type(source) is not memoryview:
        return PyObject_GetBuffer(source, &lease.view, PyBUF_RECORDS_RO)
    # CPython 3.11 crashes when it collects a memoryview that is still exported. A second
    # memoryview keeps the same memory without an export.
    lease.parent_view = PyMemoryView_FromObject(source)
    lease.view = PyMemoryView_GET_BUFFER(lease.parent_view)[0]
    forget_exporter(&lease.view)
    return 0


cdef Lease read_view(Lease lease, bint typed):
    cdef Py_buffer* view = &lease.view
    cdef const char* format = view.format
    cdef Layout layout
    cdef int axis
    if format == NULL:
        format = "B"
    if holds_objects(format):
        raise WrongTypeError("cannot wrap an array of Python objects")
    if view.suboffsets != NULL:
        raise UsageError("cannot wrap a buffer that is an array of pointers to rows")
    if typed:
        layout = blank_layout(dtype_of_format(format, view.itemsize), view.ndim)
        for axis in range(view.ndim):
            layout.shape[axis] = view.shape[axis]
            if view.strides != NULL:
                layout.strides[axis] = view.strides[axis]
        measure(layout)
        if view.strides == NULL:  # ctypes leaves them out even when asked.
            pack(layout)
    elif PyBuffer_IsContiguous(view, b"A"):
        layout = packed_layout(as_dtype("uint8"), view.len)
    else:
        raise UsageError("a Buffer needs contiguous memory: Tensor.wrap takes strides")
    locate(lease, <char*>view.buf, layout)
    lease.writable = not view.readonly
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


cdef Lease take_capsule(Lease lease, object capsule):
    """A capsule that is refused stays unconsumed, so its own destructor cleans up."""
    cdef DLManagedTensorVersioned* versioned
    cdef DLManagedTensor* legacy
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
