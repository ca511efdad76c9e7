# cython: embedsignature=True, embedsignature.format=clinic
"""Counted memory: a block of its own, a slice of a root buffer, or another library's."""

cimport cython

from .dtypes cimport as_dtype
from .export cimport Export, new_export
from .foreign cimport lease_memory
from .gil cimport run_deferred
from .layout cimport as_integer, packed_layout
from .memory cimport allocate_block, free_block

from tensorscope.errors import UsageError


@cython.no_gc_clear
cdef class Buffer(RefCounted):
    """`Buffer(nbytes)` is that many zero bytes, aligned to 64. They go when the count is zero."""

    def __init__(self, nbytes):
        cdef Py_ssize_t size = as_integer(nbytes, "nbytes")
        if size < 0:
            raise UsageError(f"a Buffer cannot have a negative size: {size}")
        run_deferred()
        if self.data != NULL or self._lease is not None or self.count() == 0:
            raise UsageError("a Buffer can be initialised only once")
        fill(self, size, True)

    def __repr__(self):
        origin = "own" if self.owns_memory else "foreign"
        memory = f"{self.nbytes:,} {origin} bytes" if self.count() else "freed"
        if self._root is not None:
            memory += " in a slice"
        return f"<{type(self).__name__}, {memory}, refcount {self.count()}>"

    def __getbuffer__(self, Py_buffer* view, int flags):
        cdef Export lent = new_export(self, self.data, self._as_bytes(), self.writable)
        if lent.ends_too_early(flags):
            self._hold_for_life()
        lent.fill_view(view, flags)

    def __releasebuffer__(self, Py_buffer* view):
        """np.frombuffer keeps its export only if the type has this slot."""

    @staticmethod
    def wrap(source):
        """The bytes of a contiguous CPU buffer or DLPack producer, which this keeps alive."""
        cdef Lease lease = lease_memory(source, False)
        if not (lease.layout.is_contiguous() or lease.layout.is_contiguous(fortran=True)):
            raise UsageError("a Buffer needs contiguous memory: Tensor.wrap takes strides")
        return foreign_buffer(lease)

    @property
    def root(self):
        """The Buffer that this is a slice of, or else this one."""
        return self if self._root is None else self._root

    @property
    def readonly(self):
        return not self.writable

    def slice(self, offset, nbytes):
        """A Buffer over part of this one. It holds one reference to the root."""
        cdef Py_ssize_t start = as_integer(offset, "offset")
        cdef Py_ssize_t size = as_integer(nbytes, "nbytes")
        cdef Py_ssize_t available = self._as_bytes().nbytes
        if start < 0 or size < 0 or size > available - start:
            raise UsageError(f"{size} bytes at offset {start} are outside a Buffer of {available}")
        cdef Buffer part = new_buffer()
        cdef Buffer root = self if self._root is None else self._root
        if self.count() == 0:
            self._refuse_incref()
        root._hold("slice", 0)
        part._root = root
        part._holds_root = True
        part.data = self.data + start
        part.nbytes = size
        part.owns_memory = root.owns_memory
        part.writable = root.writable
        return part

    cdef Layout _as_bytes(self):
        # What lies between a foreign tensor's elements is not ours: it may even be pointers.
        if self._lease is not None and self._lease.span > self._lease.layout.nbytes:
            raise UsageError("this Buffer has gaps between its elements: use it through its Tensor")
        return packed_layout(as_dtype("uint8"), self.nbytes)

    cdef void free_native(self) noexcept nogil:
        free_block(&self._block)
        if self._holds_root:
            self._holds_root = False
            self._root._unhold("end slice", 0)

    cdef void drop_objects(self) noexcept:
        self._root = None
        self._lease = None


cdef inline Buffer new_buffer():
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer._skips_finalize = True
    return buffer


cdef int fill(Buffer buffer, Py_ssize_t nbytes, bint zeroed) except -1:
    buffer._block = allocate_block(nbytes, zeroed)
    buffer.data = buffer._block.data
    buffer.nbytes = nbytes
    buffer.owns_memory = buffer.writable = True
    return 0


cdef Buffer allocate_buffer(Py_ssize_t nbytes, bint zeroed):
    run_deferred()  # The main thread may be too busy to let go of what others have released.
    cdef Buffer buffer = new_buffer()
    fill(buffer, nbytes, zeroed)
    return buffer


cdef Buffer foreign_buffer(Lease lease):
    run_deferred()
    cdef Buffer buffer = new_buffer()
    buffer._lease = lease
    buffer.data = lease.base
    buffer.nbytes = lease.span
    buffer.writable = lease.writable
    return buffer
