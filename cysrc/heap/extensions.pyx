# distutils: language = c++
"""Find references that extension types keep in their structs and never report."""

from libc.stdint cimport uint32_t

from tensorscope._native.column cimport Column
from tensorscope._native.graph.index cimport HIDDEN, INFERRED, NONE, Graph, Node
from tensorscope._native.heap.table cimport CLASS, Heap
from tensorscope._native.heap.walk cimport Extension, Walk


def link_hidden_fields(Walk walk not None):
    """Link each extension object to the objects whose addresses it stores.

    Only objects with an unexplained reference qualify, and no word is ever dereferenced.
    """
    cdef Heap heap = walk.heap
    cdef Column[Node] explained
    cdef Extension extension
    cdef size_t index
    cdef uint32_t word
    cdef void** words
    cdef Node target
    for index in range(walk.extensions.size):
        extension = walk.extensions[index]
        words = <void**>heap.objects[extension.node]
        for word in range(2, extension.words if words else 0):
            target = heap.lookup(words[word])
            if target == NONE:
                target = heap.lookup_unpinned(words[word])
            if target == NONE or heap.unexplained[target] <= 0 or heap.traits[target] & CLASS:
                continue
            if target != extension.node and not reports(heap.references, extension.node, target):
                heap.add_link(extension.node, target, ".<native field>", NONE, HIDDEN | INFERRED)
                explained.push(target)
    walk.extensions.clear()

    # Only now, because Cython's typed memoryviews share one reference among many holders.
    for index in range(explained.size):
        heap.unexplained[explained[index]] -= 1


cdef bint reports(Graph graph, Node source, Node target) noexcept:
    cdef size_t edge
    for edge in range(graph.first[source], graph.first[source + 1]):
        if graph.targets[edge] == target:
            return True
    return False
