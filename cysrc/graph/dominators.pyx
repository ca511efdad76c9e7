# distutils: language = c++
"""Dominators by the semi-NCA algorithm, without recursion.

A node dominates another if every path from the roots to the second passes through the first, so
what a node dominates is what cutting it frees.
"""

cimport cython

from tensorscope._native.graph.index cimport Edge, node_count
from tensorscope._native.graph.numbers cimport export


cdef struct Visit:
    uint32_t rank
    Edge edge


@cython.final
cdef class Dominators:
    """Edges with a `skip` flag do not count. `reverse` is `graph.reversed()`."""

    def __init__(self, Graph graph not None, Graph reverse not None, roots, uint8_t skip):
        cdef Column[uint32_t] semi
        if node_count(graph) != node_count(reverse):
            raise ValueError("the graphs differ in size")
        self.graph = graph
        self.search(roots, skip)

        # A root may also be reachable from another root, but nothing dominates it.
        semi.zeros(self.order.size)
        for rank in range(self.order.size):
            semi[rank] = self.dominator[rank]
        for root in roots:
            semi[self.rank[root]] = 0

        self.find_semidominators(reverse, skip, semi)
        self.climb_to_dominators(semi)

    def dominator_of(self, Py_ssize_t node):
        """The nearest dominator, or None where only the roots together dominate the node."""
        self.graph.check(node)
        cdef uint32_t rank = self.dominator[self.rank[node]]
        return self.order[rank] if rank else None

    def retained(self, const uint64_t[::1] weights not None):
        """For each node, the weight of all that it dominates, itself included."""
        cdef Column[uint64_t] by_rank, by_node
        cdef size_t rank
        if <size_t>weights.shape[0] != self.rank.size:
            raise ValueError("one weight is needed for each node")
        by_rank.zeros(self.order.size)
        by_node.zeros(self.rank.size)
        for rank in range(1, self.order.size):
            by_rank[rank] = weights[self.order[rank]]
        self.accumulate(by_rank.data)
        for rank in range(1, self.order.size):
            by_node[self.order[rank]] = by_rank[rank]
        return export(by_node.contents())

    def own(self, const uint64_t[::1] retained not None):
        """The inverse of `retained`: each node's weight without those of the nodes below it."""
        cdef Column[uint64_t] by_node
        cdef size_t rank
        cdef Node node, above
        if <size_t>retained.shape[0] != self.rank.size:
            raise ValueError("one weight is needed for each node")
        by_node.zeros(self.rank.size)
        for rank in range(1, self.order.size):  # a dominator has a lower rank than its nodes
            node, above = self.order[rank], self.order[self.dominator[rank]]
            by_node[node] = retained[node]
            if self.dominator[rank]:
                by_node[above] -= min(retained[node], by_node[above])
        return export(by_node.contents())

    cdef void accumulate(self, uint64_t* by_rank) noexcept:
        cdef size_t rank
        for rank in range(self.order.size - 1, 0, -1):
            by_rank[self.dominator[rank]] += by_rank[rank]

    cdef int search(self, roots, uint8_t skip) except -1:
        """Rank the nodes, and leave each one's parent in the search as its dominator."""
        cdef Graph graph = self.graph
        cdef Column[Visit] stack
        cdef Visit visit
        cdef Node node
        cdef Edge end
        self.rank.zeros(node_count(graph))
        self.order.push(0)
        self.dominator.push(0)
        for root in roots:
            graph.check(root)
            node = root
            if self.rank[node]:
                continue
            self.rank[node] = self.order.size
            self.order.push(node)
            self.dominator.push(0)
            stack.push(Visit(self.rank[node], graph.first[node]))
            while stack.size:
                visit = stack.pop()
                end = graph.first[self.order[visit.rank] + 1]
                while visit.edge < end:
                    node = graph.targets[visit.edge]
                    visit.edge += 1
                    if self.rank[node] or graph.flags[visit.edge - 1] & skip:
                        continue
                    if visit.edge < end:
                        stack.push(visit)
                    self.rank[node] = self.order.size
                    self.order.push(node)
                    self.dominator.push(visit.rank)
                    visit = Visit(self.rank[node], graph.first[node])
                    end = graph.first[node + 1]
        return 0

    cdef int find_semidominators(
        self, Graph reverse, uint8_t skip, Column[uint32_t]& semi
    ) except -1:
        # A forest over the ranks that are done. `lowest` is the least semidominator on the
        # compressed path from a rank up to its ancestor.
        cdef Column[uint32_t] ancestor, lowest, path
        cdef uint32_t rank, other, below
        cdef Node node
        cdef size_t edge
        ancestor.zeros(self.order.size)
        lowest.zeros(self.order.size)
        for rank in range(self.order.size - 1, 0, -1):
            node = self.order[rank]
            ancestor[rank] = self.dominator[rank]
            # With a single edge into it, the parent is already the answer.
            if reverse.first[node + 1] - reverse.first[node] > 1:
                for edge in range(reverse.first[node], reverse.first[node + 1]):
                    other = self.rank[reverse.targets[edge]]
                    if not other or reverse.flags[edge] & skip:
                        continue
                    if other > rank:
                        while ancestor[other] > rank:
                            path.push(other)
                            other = ancestor[other]
                        while path.size:
                            below = path.pop()
                            lowest[below] = min(lowest[below], lowest[other])
                            ancestor[below] = ancestor[other]
                            other = below
                        other = lowest[other]
                    semi[rank] = min(semi[rank], other)
            lowest[rank] = semi[rank]
        return 0

    cdef int climb_to_dominators(self, Column[uint32_t]& semi) except -1:
        """Move each parent up the finished tree, to the semidominator or above it.

        Climbing one step at a time is quadratic where a deep chain and a shallow list share their
        leaves. Skew-binary jump pointers make each climb logarithmic.
        """
        cdef Column[uint32_t] jump, depth
        cdef uint32_t rank, above, leap
        jump.zeros(self.order.size)
        depth.zeros(self.order.size)
        for rank in range(1, self.order.size):
            above = self.dominator[rank]
            while above > semi[rank]:
                above = jump[above] if jump[above] > semi[rank] else self.dominator[above]
            self.dominator[rank] = above
            depth[rank] = depth[above] + 1
            leap = jump[above]
            if depth[above] - depth[leap] == depth[leap] - depth[jump[leap]]:
                jump[rank] = jump[leap]
            else:
                jump[rank] = above
        return 0
