cimport cython
from libc.stdint cimport uint8_t, uint32_t

from tensorscope._native.column cimport Column
from tensorscope._native.graph.index cimport Edge, Graph, Node


cdef struct Frame:
    Node node
    Edge edge
    uint32_t lowest


@cython.final
cdef class Components:
    # By node: its component, from 1, or 0 if it was not explored. An edge never leads to a higher
    # number than its source has.
    cdef Column[uint32_t] number
    # The explored nodes, in order of their components.
    cdef Column[Node] members

    cdef Graph graph
    cdef uint8_t skip
    cdef uint32_t count
    cdef Column[uint32_t] depth
    cdef Column[Node] open
    cdef Column[Frame] stack

    cdef int explore(self, Node start, const uint8_t* marks, uint8_t stop) except -1
    cdef int enter(self, Node node) except -1
