# distutils: language = c++
"""Find what each holder reaches, then the holders of all that is left: native code and cycles."""

cimport cython
from libcpp cimport bool as cbool

from tensorscope._native.graph.index cimport BORROWED, HIDDEN, INFERRED, NONE, PACKAGED
from tensorscope._native.heap.table cimport ANCHORED, ARRAY, CLASS, CUT, FROZEN, OWNED, Link

cdef enum:
    NOT_HOLDING = CUT | BORROWED


cdef cbool by_source(const Link& left, const Link& right) noexcept:
    return left.source < right.source


@cython.final
cdef class Holdings:
    """Takes the heap's edges over. The arguments are the nodes of three groups of holders.

    After a partial walk, nothing can be said of what those do not reach.
    """

    def __init__(
        self, Heap heap not None, list users, list modules, list others, bint is_partial=False
    ):
        self.heap = heap
        self.native = heap.objects.size
        self.permanent_cycles = self.native + 1
        self.collectable_cycles = self.native + 2
        self.merge()
        self.marks.zeros(heap.objects.size + 3)
        self.spread(users, BY_USER, 0, NOT_HOLDING)
        self.spread(modules, BY_MODULE, 0, NOT_HOLDING | PACKAGED)
        self.spread(others, BY_OTHER, REACHED, NOT_HOLDING | PACKAGED)
        if is_partial:
            for _ in range(3):
                self.graph.end_node()
        else:
            self.add_native()
            self.add_cycles()
        self.restrict_by_reach()

    cdef int merge(self) except -1:
        cdef Heap heap = self.heap
        cdef Graph seen = heap.references, graph = Graph()
        cdef Node watched = heap.lookup(heap.watched_pointer)
        cdef size_t node, edge, link = 0
        cdef Node target
        cdef uint8_t flags
        if seen.first.size != heap.objects.size + 1:
            raise ValueError("the walk is not finished")
        heap.nodes.clear()
        heap.links.sort(by_source)
        for node in range(heap.objects.size):
            for edge in range(seen.first[node], seen.first[node + 1]):
                target = seen.targets[edge]
                flags = seen.flags[edge]
                if flags & CUT:
                    continue
                if heap.traits[target] & (ANCHORED | OWNED):
                    flags = self.restrict(node, target, flags)
                    if flags & CUT and target != watched:
                        continue
                graph.targets.push(target)
                graph.flags.push(flags)
            while link < heap.links.size and heap.links[link].source == node:
                target = heap.links[link].target
                graph.add_edge(target, self.restrict(node, target, heap.links[link].flags))
                link += 1
            graph.end_node()
        self.graph = graph
        heap.references = Graph()
        heap.anchors.clear()
        return 0

    cdef uint8_t restrict(self, Node source, Node target, uint8_t flags) noexcept:
        cdef uint8_t traits = self.heap.traits[target]
        if not traits & (ANCHORED | OWNED) or self.heap.anchors[target] == source:
            return flags
        return flags | (CUT if traits & ANCHORED else PACKAGED)

    cdef int spread(self, roots, uint8_t mark, uint8_t stop, uint8_t skip) except -1:
        cdef Column[Node] pending
        for root in roots:
            self.graph.check(root)
            pending.push(root)
        return self.graph.spread(pending, self.marks.data, mark, stop, skip)

    cdef int add_native(self) except -1:
        cdef Heap heap = self.heap
        cdef size_t node
        cdef uint8_t traits
        for node in range(heap.objects.size):
            traits = heap.traits[node]
            if heap.unexplained[node] <= 0 or traits & ANCHORED:
                continue
            # C code keeps many references to its own package's objects, and instances of some
            # extension types do not report their class. Neither is a leak.
            if self.marks[node] & BY_MODULE and not traits & ARRAY:
                continue
            if self.marks[node] and traits & CLASS:
                continue
            self.graph.add_edge(node, HIDDEN)
        self.graph.end_node()
        return self.spread([self.native], BY_OTHER, REACHED, NOT_HOLDING | PACKAGED)

    cdef int add_cycles(self) except -1:
        """Give a holder to each cycle that outlives a collection, then to the garbage.

        A permanent cycle has its holder even while it is reachable, since deleting every name for
        it would free nothing.
        """
        cdef Graph graph = self.graph
        cdef Components components = Components(graph, NOT_HOLDING | PACKAGED)
        cdef Column[Node] permanent, collectable
        cdef size_t node, edge, index
        for node in range(self.native):
            if not self.marks[node]:
                components.explore(node, self.marks.data, REACHED)
        for node in range(self.native):
            for edge in range(graph.first[node], graph.first[node + 1]):
                if is_unseen(graph.flags[edge]) and self.marks[node]:
                    components.explore(graph.targets[edge], self.marks.data, 0)
        self.find_cycles(components, permanent, collectable)

        for index in range(permanent.size):
            self.hold_component(permanent[index], BY_OTHER)
        graph.end_node()
        for index in range(collectable.size):
            if not self.marks[collectable[index]]:
                self.hold_component(collectable[index], BY_GARBAGE)
        graph.end_node()
        self.marks[self.permanent_cycles] = BY_OTHER
        self.marks[self.collectable_cycles] = BY_GARBAGE
        return 0

    cdef int find_cycles(
        self, Components components, Column[Node]& permanent, Column[Node]& collectable
    ) except -1:
        """Choose a member of each cycle, before those of the cycles that it leads to."""
        cdef Graph graph = self.graph
        cdef size_t index = components.members.size, edge
        cdef Node node, member, unseen
        cdef size_t number
        while index:
            number = components.number[components.members[index - 1]]
            member = unseen = NONE
            while index and components.number[components.members[index - 1]] == number:
                index -= 1
                node = components.members[index]
                for edge in range(graph.first[node], graph.first[node + 1]):
                    if graph.flags[edge] & (NOT_HOLDING | PACKAGED):
                        continue
                    if components.number[graph.targets[edge]] != number:
                        continue
                    # The oldest member is usually the one that a person would call the owner.
                    member = min(member, node)
                    if is_unseen(graph.flags[edge]):
                        unseen = node
                    elif self.heap.traits[node] & FROZEN and not self.marks[node]:
                        unseen = node
            if unseen != NONE:
                permanent.push(member)
            elif member != NONE:
                collectable.push(member)
        return 0

    cdef int hold_component(self, Node member, uint8_t mark) except -1:
        cdef Column[Node] pending
        self.graph.add_edge(member, 0)
        if not self.marks[member]:
            pending.push(member)
        return self.graph.spread(pending, self.marks.data, mark, REACHED, NOT_HOLDING | PACKAGED)

    cdef void restrict_by_reach(self) noexcept:
        cdef Graph graph = self.graph
        cdef size_t node, edge
        cdef uint8_t marks
        for node in range(self.native):
            marks = self.marks[node]
            if marks & BY_USER:
                continue
            for edge in range(graph.first[node], graph.first[node + 1]):
                if graph.flags[edge] & PACKAGED:
                    graph.flags[edge] |= CUT
                if marks == BY_GARBAGE and self.marks[graph.targets[edge]] != BY_GARBAGE:
                    graph.flags[edge] |= DOOMED


cdef inline bint is_unseen(uint8_t flags) noexcept:
    """Whether an edge certainly holds its target, and the collector certainly misses it."""
    return flags & (HIDDEN | INFERRED | NOT_HOLDING) == HIDDEN
