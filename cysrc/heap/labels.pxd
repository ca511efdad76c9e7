cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint32_t

from tensorscope._native.column cimport Column
from tensorscope._native.heap.address_map cimport AddressMap
from tensorscope._native.heap.cpython cimport Type, ts_frame
from tensorscope._native.heap.ndarray cimport Arrays


cdef struct Label:
    uint32_t step  # index in Labeller.steps, or NONE
    uint32_t position  # an index that follows the step, or NONE


cdef struct Request:
    PyObject* child
    Label label
    uint32_t next  # a later request for the same child, from 1


@cython.final
cdef class Labeller:
    cdef Arrays arrays
    cdef tuple getters
    cdef readonly dict steps  # each step's number
    cdef Column[Request] requests
    cdef AddressMap waiting  # the latest unanswered request for a child, from 1
    cdef size_t unanswered
    cdef uint32_t referents

    cdef uint32_t number(self, str step) except? 0
    cdef int request(self, PyObject* child) except -1
    cdef int answer_requests(self, PyObject* parent, str fallback) except -1
    cdef int queue_requests(self) except -1
    cdef bint wants(self, PyObject* child) noexcept
    cdef int offer(self, PyObject* child, str step, Py_ssize_t position=*) except -1
    cdef int offer_attribute(self, PyObject* child, name) except -1
    cdef int read_builtin(self, PyObject* parent) except -1
    cdef int read_dict(self, PyObject* parent) except -1
    cdef int read_frame(self, PyObject* parent) except -1
    cdef int read_members(self, PyObject* parent, Type* type) except -1


cdef str local_step(ts_frame* frame, int index)
