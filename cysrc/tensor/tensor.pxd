cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from .arithmetic cimport Arithmetic
from .buffer cimport Buffer
from .layout cimport Layout


# What an owner and its borrows share. It keeps neither the owner nor the memory alive.
@cython.final
@cython.no_gc
cdef class Loan:
    cdef PyObject* lender  # NULL once it has let go
    cdef Py_ssize_t borrows
    cdef tuple ending  # how and where it let go


# A handle is an owner (it has a buffer), a borrow (a loan but no buffer) or released (neither).
@cython.final
cdef class Tensor(Arithmetic):
    cdef Buffer _buffer
    cdef Layout _layout
    cdef Loan _loan
    cdef tuple _ending
    cdef list _lifelong_exports  # for arrays that keep this object in place of an export
    cdef uint64_t _number  # names the handle in histories
    cdef object __weakref__

    cpdef Tensor share(self)
    cpdef Tensor borrow(self)
    cpdef Tensor donate(self)
    cpdef release(self)
    cpdef bint refcount_is_one(self) except -1

    # The first element, valid for as long as the owner neither lets go nor is bitcast.
    cdef const void* data(self) except? NULL
    cdef void* mutable_data(self) except? NULL

    cdef Tensor _owner(self)
    cdef Tensor _owner_or_none(self)
