# distutils: language = c++
"""Strongly connected components by Tarjan's algorithm, without recursion."""

cimport cython

from tensorscope._native.graph.index cimport node_count


@cython.final
cdef class Components:
    """Finds the components that the nodes given to `explore` lead to, and no others."""

    def __init__(self, Graph graph not None, uint8_t skip):
        self.graph = graph
        self.skip = skip
        self.number.zeros(node_count(graph))
        self.depth.zeros(node_count(graph))

    cdef int enter(self, Node node) except -1:
        self.open.push(node)
        self.depth[node] = self.open.size
        return self.stack.push(Frame(node, self.graph.first[node], self.open.size))

    cdef int explore(self, Node start, const uint8_t* marks, uint8_t stop) except -1:
        """Nodes with a `stop` bit in `marks` are not entered."""
        cdef Frame* frame
        cdef Frame done
        cdef Node node
        if not self.depth[start]:
            self.enter(start)
        while self.stack.size:
            frame = &self.stack.last()
            if frame.edge < self.graph.first[frame.node + 1]:
                node = self.graph.targets[frame.edge]
                frame.edge += 1
                if self.graph.flags[frame.edge - 1] & self.skip or marks[node] & stop:
                    continue
                if not self.depth[node]:
                    self.enter(node)
                elif not self.number[node]:
                    frame.lowest = min(frame.lowest, self.depth[node])
                continue

            done = self.stack.pop()
            if done.lowest < self.depth[done.node]:
                frame = &self.stack.last()
                frame.lowest = min(frame.lowest, done.lowest)
                continue
            self.count += 1
            while self.open.size >= done.lowest:
                node = self.open.pop()
                self.number[node] = self.count
                self.members.push(node)
        return 0
