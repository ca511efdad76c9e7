cimport cython
from libc.stdint cimport uint8_t, uint32_t

from tensorscope._native.column cimport Column

ctypedef uint32_t Node
ctypedef uint32_t Edge

cdef extern from *:
    const uint32_t NONE "UINT32_MAX"

cdef enum:
    HIDDEN = 1  # the collector cannot see this reference
    INFERRED = 2  # deduced from addresses, not read from the holder
    BORROWED = 4  # refers to its target but does not keep it alive
    PACKAGED = 8  # enters an object that a package owns; only the user's holders follow it
    VIEW = 16  # from an array to whatever provides its memory
    DETOUR = 32  # holds its target, but a path takes it only where there is no other
    # The higher bits are free for an algorithm's own use.


@cython.final
cdef class Graph:
    # The edges of node n are first[n] <= edge < first[n + 1].
    cdef Column[Edge] first
    cdef Column[Node] targets
    cdef Column[uint8_t] flags

    cdef int add_edge(self, Node target, uint8_t flags) except -1
    cdef int end_node(self) except -1
    cdef int check(self, Py_ssize_t node) except -1
    cdef int spread(
        self, Column[Node]& pending, uint8_t* marks, uint8_t mark, uint8_t stop, uint8_t skip
    ) except -1
    cpdef Graph reversed(self)
    cpdef Node source(self, Edge edge) except? NONE


cdef inline size_t node_count(Graph graph) noexcept:
    return graph.first.size - 1
