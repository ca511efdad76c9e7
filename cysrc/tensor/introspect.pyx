"""What a snapshot needs to know. Nothing here counts, records history or runs a subclass's code.

Every reference that the primitives hold to a Buffer, a handle or a foreign owner is visible to
tp_traverse, except those that `self_references` reports and those behind a consumed DLPack tensor.
"""

from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport uintptr_t

from .buffer cimport Buffer
from .count cimport TS_MANUAL, ts_field, ts_load
from .export cimport Export, is_our_deleter
from .foreign cimport Lease
from .history cimport read_log
from .refcount cimport RefCounted
from .tensor cimport Tensor

from .records import BufferFacts, HandleFacts, ManagedTensor


def buffer_facts(Buffer buffer not None):
    cdef Lease lease = buffer._lease
    return BufferFacts(
        address=<uintptr_t>buffer.data,
        nbytes=buffer.nbytes,
        alive=buffer.count() > 0,
        owns_memory=buffer.owns_memory,
        root=buffer._root,
        owner=None if lease is None else foreign_owner(lease),
        dlpack=None if lease is None else managed_tensor(lease),
    )


def handle_facts(Tensor handle not None):
    cdef Tensor owner = handle._owner_or_none()
    if owner is None:
        return HandleFacts("released", handle._number, None, None)
    role = "owning" if owner is handle else "borrowed"
    return HandleFacts(role, handle._number, owner._buffer, owner._layout.describe())


def first_element(Tensor handle not None):
    """The address of the first element. Raises OwnershipError if the handle is released."""
    return <uintptr_t>handle.data()


def counters(RefCounted target not None):
    return RefCounted.counters.__get__(target)


def history(RefCounted target not None):
    return read_log(target._log)


def unmatched_increfs(RefCounted target not None):
    """The increfs still outstanding, as a dict from Site to number. None is an unknown site."""
    manual = ts_field(ts_load(&target._count.word), TS_MANUAL)
    outstanding = manual - target._creator_holds
    unmatched = {}
    # Where native code has given back what Python took, the latest increfs are the likelier ones.
    for site, number in reversed([*native_increfs(target), *(target._increfs or {}).items()]):
        if outstanding > 0:
            unmatched[site] = unmatched.get(site, 0) + min(number, outstanding)
            outstanding -= number
    if outstanding > 0:
        unmatched[None] = unmatched.get(None, 0) + outstanding
    return unmatched


def has_own_reference(RefCounted target not None):
    """Whether the creator's reference, or an incref, is outstanding."""
    return ts_field(ts_load(&target._count.word), TS_MANUAL) > 0


def self_references(target):
    """The Python references to a RefCounted or an Export that native code holds on its behalf."""
    if type(target) is Export:
        return int((<Export>target).lent)
    if PyObject_TypeCheck(target, <PyTypeObject*>RefCounted):
        return int((<RefCounted>target)._pinned)
    return 0


def exported_buffer(Export export not None):
    """The Buffer that an Export keeps, or None if the export has ended."""
    return export.buffer if export.counted else None


def dlpack_export(uintptr_t manager_ctx, uintptr_t deleter):
    """The Export behind a live DLPack tensor, or None if another library made it."""
    return <Export><void*>manager_ctx if is_our_deleter(<void*>deleter) else None


cdef object foreign_owner(Lease lease):
    return lease.parent_view if <void*>lease.view.obj == NULL else lease.view.obj


cdef object managed_tensor(Lease lease):
    if lease.versioned != NULL:
        return ManagedTensor(
            address=<uintptr_t>lease.versioned,
            versioned=True,
            manager_ctx=<uintptr_t>lease.versioned.manager_ctx,
            deleter=<uintptr_t>lease.versioned.deleter,
        )
    if lease.legacy != NULL:
        return ManagedTensor(
            address=<uintptr_t>lease.legacy,
            versioned=False,
            manager_ctx=<uintptr_t>lease.legacy.manager_ctx,
            deleter=<uintptr_t>lease.legacy.deleter,
        )
    return None


cdef list native_increfs(RefCounted target):
    """Native code leaves its sites only in the history."""
    unmatched = []
    for event in read_log(target._log):
        if event.what == "native incref":
            unmatched.append((event.site, 1))
        elif event.what == "native decref" and unmatched:
            unmatched.pop()
    return unmatched
