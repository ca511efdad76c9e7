"""Lend memory to other libraries, through the buffer protocol and DLPack.

A consumer holds an Export and not the handle that it came from, so that releasing or bitcasting the
handle leaves the consumer's memory and shape as they were.
"""

cimport cython
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS,
    PyBUF_C_CONTIGUOUS,
    PyBUF_F_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_ND,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
)
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t

from .count cimport ts_add
from .dlpack cimport DL_CPU, DL_IS_COPIED, DL_MAJOR, DL_MINOR, DL_READ_ONLY, DLDevice, DLTensor
from .gil cimport defer, try_now

from .errors import ExportError


# Declared with raw pointers, because a capsule's destructor must not count references to it.
cdef extern from "Python.h":
    object PyCapsule_New(void* pointer, const char* name, void (*destructor)(PyObject*) noexcept)
    bint PyCapsule_IsValid(PyObject* capsule, const char* name)
    void* PyCapsule_GetPointer(PyObject* capsule, const char* name)


@cython.final
@cython.no_gc_clear
cdef class Export:
    """One reference to a Buffer, held on behalf of another library."""

    def __dealloc__(self):
        PyMem_Free(self.dimensions)
        end(self)

    def __getbuffer__(self, Py_buffer* view, int flags):
        self.fill_view(view, flags)

    cdef int fill_view(self, Py_buffer* view, int flags) except -1:
        cdef Layout layout = self.layout
        if not self.counted:
            raise ExportError("this export has ended")
        if layout.dtype.format is None:
            raise ExportError(f"the buffer protocol has no {layout.dtype.name}: use DLPack")
        if flags & PyBUF_WRITABLE and not self.writable:
            raise ExportError("cannot export read-only memory for writing")
        if not has_requested_order(layout, flags):
            raise ExportError(
                f"{layout.describe()} with strides {layout.strides_tuple()} "
                "is not contiguous in the order that the consumer needs"
            )
        view.buf = self.data
        view.len = layout.nbytes
        view.itemsize = layout.dtype.itemsize
        view.readonly = not self.writable
        view.format = <char*>layout.dtype.format if asks(flags, PyBUF_FORMAT) else NULL
        view.ndim = layout.ndim if asks(flags, PyBUF_ND) else 1
        view.shape = layout.shape if layout.ndim and asks(flags, PyBUF_ND) else NULL
        view.strides = layout.strides if layout.ndim and asks(flags, PyBUF_STRIDES) else NULL
        view.suboffsets = NULL
        view.internal = NULL
        view.obj = self
        return 0

    cdef bint ends_too_early(self, int flags) noexcept:
        """Whether this is the first request of `np.ndarray(buffer=source)`.

        That call ends its export at once, yet goes on using the memory and keeps only `source`.
        """
        return flags == PyBUF_ANY_CONTIGUOUS | PyBUF_WRITABLE and (
            has_requested_order(self.layout, flags)
        )

    cdef object to_capsule(self, bint versioned, bint copied):
        if versioned:
            describe(self, &self.managed.versioned.tensor)
            self.managed.versioned.major = DL_MAJOR
            self.managed.versioned.minor = DL_MINOR
            self.managed.versioned.flags = (
                (0 if self.writable else DL_READ_ONLY) | (DL_IS_COPIED if copied else 0)
            )
            self.managed.versioned.manager_ctx = <void*>self
            self.managed.versioned.deleter = delete_versioned
            capsule = PyCapsule_New(&self.managed, "dltensor_versioned", destroy_capsule)
        elif self.writable:
            describe(self, &self.managed.legacy.tensor)
            self.managed.legacy.manager_ctx = <void*>self
            self.managed.legacy.deleter = delete_legacy
            capsule = PyCapsule_New(&self.managed, "dltensor", destroy_capsule)
        else:
            raise ExportError("read-only memory needs DLPack 1.0: a legacy capsule cannot mark it")
        self.lent = True
        Py_INCREF(self)
        return capsule


cdef Export new_export(RefCounted buffer, char* base, Layout layout, bint writable):
    cdef Export export = Export.__new__(Export)
    buffer._hold("export", 0)
    ts_add(&buffer._exports, 1)
    export.counted = True
    export.buffer = buffer
    export.layout = layout
    export.data = base + layout.offset
    export.writable = writable
    return export


cdef void end(Export export) noexcept nogil:
    if export.counted:
        export.counted = False
        ts_add(&export.buffer._exports, -1)
        export.buffer._unhold("end export", 0)


cdef inline bint asks(int flags, int request) noexcept:
    return flags & request == request


cdef bint has_requested_order(Layout layout, int flags) noexcept:
    if asks(flags, PyBUF_C_CONTIGUOUS) or not asks(flags, PyBUF_STRIDES):
        return layout.is_contiguous()
    if asks(flags, PyBUF_F_CONTIGUOUS):
        return layout.is_contiguous(fortran=True)
    if asks(flags, PyBUF_ANY_CONTIGUOUS):
        return layout.is_contiguous() or layout.is_contiguous(fortran=True)
    return True


cdef int describe(Export export, DLTensor* tensor) except -1:
    cdef Layout layout = export.layout
    cdef Py_ssize_t stride, itemsize = layout.dtype.itemsize
    cdef int axis
    if not layout.dtype.dlpack.lanes:
        raise ExportError(f"DLPack has no {layout.dtype.name}: use the buffer protocol")
    if layout.size and <uintptr_t>export.data % layout.dtype.alignment:
        raise ExportError(f"DLPack cannot carry misaligned {layout.dtype.name}: pass copy=True")

    export.dimensions = <int64_t*>PyMem_Malloc(2 * layout.ndim * sizeof(int64_t))
    if export.dimensions == NULL:
        raise MemoryError
    tensor.data = export.data if layout.size else NULL
    tensor.device = DLDevice(DL_CPU, 0)
    tensor.ndim = layout.ndim
    tensor.dtype = layout.dtype.dlpack
    tensor.shape = export.dimensions
    tensor.strides = export.dimensions + layout.ndim
    tensor.byte_offset = 0
    for axis in range(layout.ndim):
        stride = layout.strides[axis]
        # DLPack allows a negative stride, but torch aborts the process when it receives one.
        if stride < 0 or stride % itemsize:
            if layout.shape[axis] > 1:
                raise ExportError(
                    f"DLPack consumers cannot take the strides {layout.strides_tuple()} "
                    f"of {layout.describe()}: pass copy=True"
                )
            stride = itemsize
        tensor.shape[axis] = layout.shape[axis]
        tensor.strides[axis] = stride // itemsize
    return 0


cdef void destroy_capsule(PyObject* capsule) noexcept:
    """A consumer renames the capsule, and then calls the deleter itself."""
    if PyCapsule_IsValid(capsule, "dltensor"):
        delete_legacy(<DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor"))
    elif PyCapsule_IsValid(capsule, "dltensor_versioned"):
        delete_versioned(
            <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        )


cdef void delete_legacy(DLManagedTensor* managed) noexcept nogil:
    take_back(<Export>managed.manager_ctx)


cdef void delete_versioned(DLManagedTensorVersioned* managed) noexcept nogil:
    take_back(<Export>managed.manager_ctx)


cdef void take_back(Export export) noexcept nogil:
    """The count drops at once, on any thread. Only the Python object waits for the GIL."""
    end(export)
    export.last_task.action = drop_lent_reference
    export.last_task.subject = <void*>export
    if not try_now(&export.last_task):
        defer(&export.last_task)


cdef void drop_lent_reference(void* subject) noexcept:
    cdef Export export = <Export>subject
    export.lent = False
    Py_DECREF(export)


cdef bint is_our_deleter(void* deleter) noexcept:
    return deleter == <void*>delete_legacy or deleter == <void*>delete_versioned
