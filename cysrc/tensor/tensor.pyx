# cython: embedsignature=True, embedsignature.format=clinic
"""Handles: a layout over a Buffer, owned or borrowed.

Converting an argument, or any allocation, can run Python code that releases or bitcasts a handle.
So each method reads the buffer and the layout together, and touches memory only through a
reference of its own.
"""

cimport cython
from libc.string cimport memmove

from .arithmetic cimport assign, require_writable
from .buffer cimport allocate_buffer, foreign_buffer
from .dlpack cimport DL_CPU, DL_MAJOR
from .dtypes cimport as_dtype
from .export cimport Export, new_export
from .foreign cimport Lease, lease_memory
from .history cimport current_site
from .layout cimport as_integer, packed_layout

from tensorscope.errors import OwnershipError, UsageError

from .errors import ExportError, WrongTypeError


cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject* target)


cdef uint64_t handles_made = 0


@cython.final
@cython.no_gc
cdef class Loan:
    pass


@cython.final
@cython.no_gc_clear
cdef class Tensor(Arithmetic):
    """A handle to typed, strided memory. Make one with `empty`, `zeros` or `wrap`."""

    def __cinit__(self):
        global handles_made
        handles_made += 1
        self._number = handles_made

    def __init__(self, *_arguments, **_options):
        raise WrongTypeError("make a Tensor with Tensor.empty, Tensor.zeros or Tensor.wrap")

    def __dealloc__(self):
        if self._loan is not None:
            if self._buffer is not None:
                self._loan.lender = NULL  # before anything that could run a borrow's user
            let_go(self, "deleted", "delete")
        elif self._buffer is not None:
            self._buffer._unhold("delete", self._number)

    def __reduce__(self):
        raise WrongTypeError("a Tensor cannot be pickled or copied: use np.array(t) or t.share()")

    def __repr__(self):
        cdef Tensor owner = self._owner_or_none()
        if owner is None:
            return f"<Tensor, handle {self._number}, {why_unusable(self)}>"
        cdef Buffer buffer = owner._buffer
        role = "donated" if self._donated else "owner" if owner is self else "borrow"
        return (
            f"<Tensor {owner._layout.describe()}, handle {self._number}, {role}, "
            f"refcount {buffer.count()}>"
        )

    # Making tensors

    @staticmethod
    def empty(shape, dtype):
        """A row-major tensor over new, uninitialised memory."""
        return allocate(packed_layout(as_dtype(dtype), shape), False)

    @staticmethod
    def zeros(shape, dtype):
        """A row-major tensor over new, zeroed memory."""
        return allocate(packed_layout(as_dtype(dtype), shape), True)

    @staticmethod
    def wrap(source):
        """A tensor over the memory of any CPU buffer or DLPack producer. It never copies."""
        return owner_of(source, "share")

    # Describing

    @property
    def buffer(self):
        """The memory. Reading this takes no count."""
        return self._owner()._buffer

    @property
    def dtype(self):
        return layout_of(self).dtype.for_users()

    @property
    def shape(self):
        return layout_of(self).shape_tuple()

    @property
    def strides(self):
        """The step along each axis, in bytes."""
        return layout_of(self).strides_tuple()

    @property
    def ndim(self):
        return layout_of(self).ndim

    @property
    def size(self):
        return layout_of(self).size

    @property
    def nbytes(self):
        return layout_of(self).nbytes

    @property
    def readonly(self):
        return not self._owner()._buffer.writable

    def __len__(self):
        cdef Layout layout = layout_of(self)
        if layout.ndim == 0:
            raise WrongTypeError("a Tensor without dimensions has no length")
        return layout.shape[0]

    cdef const void* data(self) except? NULL:
        cdef Tensor owner = self._owner()
        return owner._buffer.data + owner._layout.offset

    cdef void* mutable_data(self) except? NULL:
        require_writable(self)
        return <void*>self.data()

    # Handles

    cpdef Tensor share(self):
        """A second owner of the same memory. The count rises by one."""
        return owner_of(self, "share")

    cpdef Tensor borrow(self):
        """A handle that acts through this one's owner, takes no count and dies with that owner."""
        cdef Tensor borrow = Tensor.__new__(Tensor)
        cdef Tensor owner = self._owner()
        cdef Buffer buffer = owner._buffer
        if owner._loan is None:
            owner._loan = Loan.__new__(Loan)
            owner._loan.lender = <PyObject*>owner
        borrow._loan = owner._loan
        borrow._loan.borrows += 1
        buffer._borrows += 1
        buffer._note("borrow", borrow._number)
        return borrow

    cpdef Tensor donate(self):
        """Move this handle's reference to a new one, which arithmetic may overwrite."""
        cdef Tensor heir = Tensor.__new__(Tensor)
        ending = ("donated", current_site())
        if self._owner() is not self:
            raise OwnershipError("a borrow owns nothing to donate")
        cdef Buffer buffer = self._buffer
        heir._buffer, heir._layout, heir._donated = buffer, self._layout, True
        close(self, ending)
        buffer._note("donate", heir._number)
        return heir

    cpdef release(self):
        """Give this handle's reference back, or end its borrow. A second call does nothing."""
        let_go(self, "released", "release")

    def __enter__(self):
        self._owner()
        return self

    def __exit__(self, *_exception):
        self.release()

    cdef Tensor _owner(self):
        cdef Tensor owner = self._owner_or_none()
        if owner is None:
            raise OwnershipError(f"cannot use this Tensor: {why_unusable(self)}")
        return owner

    cdef Tensor _owner_or_none(self):
        if self._buffer is not None:
            return self
        # A weak reference's callback runs after its target's count has reached zero.
        if self._loan is None or self._loan.lender == NULL or not Py_REFCNT(self._loan.lender):
            return None
        return <Tensor>self._loan.lender

    # Views, each an owner

    def __getitem__(self, key):
        cdef Tensor owner = self._owner()
        cdef Buffer buffer = owner._buffer
        cdef Layout layout = owner._layout
        return new_owner(buffer, layout.index(key), "view")

    def __setitem__(self, key, value):
        assign(self[key], value)

    def __delitem__(self, _key):
        raise WrongTypeError("a Tensor's elements cannot be deleted")

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def reshape(self, *shape):
        """A view with another shape, in which one length may be -1. It never copies."""
        cdef Tensor owner = self._owner()
        cdef Buffer buffer = owner._buffer
        cdef Layout layout = owner._layout
        return new_owner(buffer, layout.reshape(shape[0] if len(shape) == 1 else shape), "view")

    def transpose(self, *axes):
        """A view with its axes in the given order, or reversed."""
        cdef Tensor owner = self._owner()
        cdef Buffer buffer = owner._buffer
        cdef Layout layout = owner._layout
        order = axes[0] if len(axes) == 1 else axes or None
        return new_owner(buffer, layout.transpose(order), "view")

    @property
    def T(self):
        return self.transpose()

    # Reuse

    cpdef bint refcount_is_one(self) except -1:
        """Whether it has a buffer of our own memory, which like its root has one owner."""
        cdef Tensor owner = self._owner_or_none()
        return owner is not None and not sharing_reasons(owner._buffer)

    def forward_blockers(self, shape, dtype):
        """Every reason why this tensor cannot become such an output. Empty if it can."""
        return blockers(self, packed_layout(as_dtype(dtype), shape))

    @staticmethod
    def forward_or_allocate(inputs, shape, dtype):
        """An output over the first input without blockers, or else over new memory.

        Listing an input permits overwriting it. It stays readable, as a second owner.
        """
        cdef Layout wanted = packed_layout(as_dtype(dtype), shape)
        cdef Tensor candidate, output
        for candidate in list_of_tensors(inputs):
            if not blockers(candidate, wanted):
                output = owner_of(candidate, "forward")
                output._layout = output._layout.reshape(wanted.shape_tuple())
                return output
        return allocate(wanted, False)

    def bitcast_from(self, source, dtype, shape):
        """Leave this handle's memory for the source's, read as another dtype and shape.

        Through a borrow, the owner changes. Shares, views and exports stay where they were.
        """
        cdef Layout layout = packed_layout(as_dtype(dtype), shape)
        cdef Tensor given = source if type(source) is Tensor else Tensor.wrap(source)
        cdef Tensor origin = given._owner()
        cdef Buffer buffer = origin._buffer
        require_same_bytes("bitcast", origin._layout, layout)
        if not origin._layout.is_contiguous():
            raise UsageError(f"cannot bitcast from the strides {origin.strides}: not contiguous")
        layout.offset = origin._layout.offset

        cdef Tensor owner = self._owner()
        cdef bint shared = owner._buffer.count() > 1
        cdef Tensor spare = new_owner(buffer, layout, "bitcast", owner._number)
        swap_memory(self._owner(), spare)
        if shared:
            let_go(spare, "released", "part from other owners")
        else:
            let_go(spare, "released", "release")

    def copy_from(self, source):
        """Copy the source's bytes, in row-major order. It converts nothing."""
        cdef Tensor origin = owner_of(source, "copy")
        cdef Tensor target = owner_of(self, "copy")
        require_writable(target)
        require_same_bytes("copy", origin._layout, target._layout)
        copy_elements(origin, target)

    # Exports

    def __getbuffer__(self, Py_buffer* view, int flags):
        cdef Export lent = export(self)
        if lent.ends_too_early(flags):
            keep_for_life(self, lent)
        lent.fill_view(view, flags)

    def __releasebuffer__(self, Py_buffer* view):
        """np.frombuffer keeps its export only if the type has this slot."""

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if stream is not None:
            raise ExportError("CPU memory has no streams: pass stream=None")
        if dl_device is not None and dl_device != (DL_CPU, 0):
            raise ExportError(f"cannot export to DLPack device {dl_device}, only to the CPU")
        if max_version is not None and not (isinstance(max_version, tuple) and max_version):
            raise WrongTypeError("max_version must be None or a tuple (major, minor)")
        versioned = max_version is not None and as_integer(max_version[0], "a version") >= DL_MAJOR
        if not copy:
            return export(self).to_capsule(versioned, False)
        return export(packed_copy(owner_of(self, "copy"))).to_capsule(versioned, True)

    def __dlpack_device__(self):
        self._owner()
        return (DL_CPU, 0)


cdef Layout layout_of(Tensor handle):
    return handle._owner()._layout


cdef Export export(Tensor handle):
    cdef Tensor owner = handle._owner()
    cdef Buffer buffer = owner._buffer
    cdef Layout layout = owner._layout
    return new_export(buffer, buffer.data, layout, buffer.writable)


cdef int keep_for_life(Tensor handle, Export lent) except -1:
    if handle._lifelong_exports is None:
        handle._lifelong_exports = [lent]
    elif (<Export>handle._lifelong_exports[-1]).buffer is not lent.buffer:
        handle._lifelong_exports.append(lent)
    return 0


cdef Tensor new_owner(Buffer buffer, Layout layout, const char* what, uint64_t number=0):
    """Given a number, the handle stands in for that one in the history."""
    cdef Tensor handle = Tensor.__new__(Tensor)
    if number:
        handle._number = number
    buffer._hold(what, handle._number)
    handle._buffer, handle._layout = buffer, layout
    return handle


cdef Tensor first_owner(Buffer buffer, Layout layout):
    cdef Tensor handle = Tensor.__new__(Tensor)
    buffer._hold_as_creator()
    handle._buffer, handle._layout = buffer, layout
    buffer._note("own", handle._number)
    return handle


cdef Tensor allocate(Layout layout, bint zeroed):
    return first_owner(allocate_buffer(layout.nbytes, zeroed), layout)


cdef Tensor owner_of(object source, const char* what):
    """A new owner of anything that `wrap` takes."""
    cdef Tensor owner
    cdef Buffer buffer
    cdef Layout layout
    cdef Lease lease
    if type(source) is Tensor:
        owner = (<Tensor>source)._owner()
        buffer, layout = owner._buffer, owner._layout
    elif isinstance(source, Buffer):
        buffer = source
        layout = buffer._as_bytes()
    else:
        lease = lease_memory(source, True)
        return first_owner(foreign_buffer(lease), lease.layout)
    return new_owner(buffer, layout, what)


cdef int let_go(Tensor handle, str how, const char* what) except -1:
    ending = (how, current_site())
    cdef Tensor owner = handle._owner_or_none()
    cdef Buffer buffer = None if owner is None else owner._buffer
    if owner is handle:
        close(handle, ending)
        buffer._unhold(what, handle._number)
    elif handle._loan is not None:
        handle._loan.borrows -= 1
        handle._loan, handle._ending = None, ending
        if buffer is not None:
            buffer._borrows -= 1
            buffer._note("end borrow", handle._number)
    return 0


cdef void close(Tensor owner, tuple ending) noexcept:
    """End an owner and its borrows. The caller takes over its reference to the buffer."""
    if owner._loan is not None:
        owner._buffer._borrows -= owner._loan.borrows
        owner._loan.lender = NULL
        owner._loan.ending = ending
    owner._ending = ending
    owner._buffer = owner._layout = owner._loan = None


cdef void swap_memory(Tensor owner, Tensor spare) noexcept:
    """The owner's borrows follow it to the other memory."""
    if owner._loan is not None:
        owner._buffer._borrows -= owner._loan.borrows
        spare._buffer._borrows += owner._loan.borrows
    owner._buffer, spare._buffer = spare._buffer, owner._buffer
    owner._layout, spare._layout = spare._layout, owner._layout


cdef str why_unusable(Tensor handle):
    if handle._loan is None:
        subject, ending = "it", handle._ending
    else:
        subject, ending = "it is a borrow, and its owner", handle._loan.ending
    how, site = ending or ("deleted", None)
    return f"{subject} was {how}" if site is None else f"{subject} was {how} at {site}"


cdef list list_of_tensors(object inputs):
    if isinstance(inputs, Tensor) or not hasattr(inputs, "__iter__"):
        raise WrongTypeError(f"inputs must be a list of Tensors, not a {type(inputs).__name__}")
    tensors = list(inputs)
    for candidate in tensors:
        if type(candidate) is not Tensor:
            raise WrongTypeError(f"an input must be a Tensor, not {type(candidate).__name__}")
    return tensors


cdef list sharing_reasons(Buffer buffer):
    """The last three of TensorFlow's conditions for RefCountIsOne."""
    reasons = []
    if buffer.count() != 1:
        reasons.append(f"its buffer is shared: the refcount is {buffer.count()}")
    if buffer._root is not None and buffer._root.count() != 1:
        reasons.append(f"its root buffer is shared: the refcount is {buffer._root.count()}")
    if not buffer.owns_memory:
        reasons.append("it does not own its memory, which is foreign")
    return reasons


cdef list blockers(Tensor handle, Layout wanted):
    cdef Tensor owner = handle._owner_or_none()
    if owner is None:
        return [f"it has no buffer: {why_unusable(handle)}"]
    cdef Buffer buffer = owner._buffer
    cdef Layout layout = owner._layout
    reasons = []
    if layout.dtype is not wanted.dtype:
        reasons.append(f"its dtype is {layout.dtype.name}, not {wanted.dtype.name}")
    if layout.size != wanted.size:
        reasons.append(f"its element count is {layout.size}, not {wanted.size}")
    if not layout.is_contiguous():
        reasons.append("it is not contiguous in row-major order")
    return reasons + sharing_reasons(buffer)


cdef int require_same_bytes(str verb, Layout source, Layout target) except -1:
    if source.nbytes != target.nbytes:
        raise UsageError(
            f"cannot {verb} {source.nbytes} bytes ({source.describe()}) "
            f"into {target.nbytes} bytes ({target.describe()})"
        )
    return 0


cdef int copy_elements(Tensor origin, Tensor target) except -1:
    """Both handles must be the caller's own, so that no thread can release them meanwhile."""
    cdef Buffer source = origin._buffer, sink = target._buffer
    cdef bint packed_source = origin._layout.is_contiguous()
    cdef bint packed_sink = target._layout.is_contiguous()
    cdef bint overlapping = (
        source.data < sink.data + sink.nbytes and sink.data < source.data + source.nbytes
    )
    if target._layout.nbytes == 0:
        return 0
    if not (packed_source and packed_sink) and (overlapping or not (packed_source or packed_sink)):
        return copy_elements(packed_copy(origin), target)

    cdef char* first_read = source.data + origin._layout.offset
    cdef char* first_written = sink.data + target._layout.offset
    with nogil:
        if packed_source and packed_sink:
            memmove(first_written, first_read, target._layout.nbytes)
        elif packed_source:
            target._layout.scatter(sink.data, first_read)
        else:
            origin._layout.gather(source.data, first_written)
    return 0


cdef Tensor packed_copy(Tensor origin):
    cdef Tensor copy = allocate(packed_layout(origin._layout.dtype, origin.shape), False)
    copy_elements(origin, copy)
    return copy
