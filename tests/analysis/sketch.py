"""Small heap graphs, built by hand."""

from tensorscope._native.graph.index import Graph
from tensorscope._native.graph.numbers import Numbers
from tensorscope.model.findings import CYCLE, NATIVE, Holder
from tensorscope.model.graph import (
    NO_POSITION,
    VIEW,
    HeapGraph,
    Kind,
    Origin,
    ProcessTotals,
    Role,
)

MB = 1_000_000
HOST = Origin("cpu", "numpy", exact=True, mapped=False)


class Node:
    def __init__(self, kind, object_bytes=0):
        self.kind, self.object_bytes, self.edges = kind, object_bytes, []
        self.nbytes, self.origin, self.site, self.estimate = 0, None, None, None

    def to(self, target, step, flags=0, position=NO_POSITION):
        self.edges.append((target, step, flags, position))
        return self


def array(nbytes, origin=HOST, site=None, role=Role.ARRAY):
    node = Node(Kind("ndarray", role, f"uint8[{nbytes}]", nbytes, copy=".copy()"))
    node.nbytes, node.origin, node.site = nbytes, origin, site
    return node


def blocks(nbytes):
    node = Node(Kind("native memory", Role.BLOCKS, "some blocks"))
    node.estimate = nbytes
    return node


def view(base, nbytes):
    kind = Kind("ndarray", Role.ARRAY, f"uint8[{nbytes}]", nbytes, copy=".copy()")
    return Node(kind).to(base, ".base", VIEW)


def listing(*items, role=Role.LIST, bounded=False):
    node = Node(Kind(str(role), role, length=len(items), bounded=bounded))
    for position, item in enumerate(items):
        node.to(item, "", position=position)
    return node


def thing(role=Role.OBJECT, detail="", object_bytes=0, **attributes):
    node = Node(Kind("Thing", role, detail), object_bytes)
    for name, value in attributes.items():
        node.to(value, f".{name}")
    return node


class Sketch:
    """Keywords are variables. `others` has, by holder, the values under their first steps."""

    def __init__(self, others=(), native=(), garbage=(), **variables):
        roots = [(Holder("variable", name), {name: value}) for name, value in variables.items()]
        roots += dict(others).items()
        roots = [(holder, list(steps.items())) for holder, steps in roots]
        for holder, values in ((NATIVE, native), (CYCLE, ()), (CYCLE, garbage)):
            roots.append((holder, [("", value) for value in values]))
        self.holders = [holder for holder, _ in roots]
        self.nodes = []
        for _, values in roots:
            root = Node(Kind("", Role.HOLDER), sum(value.object_bytes for _, value in values))
            self.nodes.append(root)
            for step, value in values:
                root.to(value, step)
        for node in self.nodes:  # which grows meanwhile
            self.nodes += dict.fromkeys(each for each, *_ in node.edges if each not in self.nodes)

    def number(self, node):
        return self.nodes.index(node)

    def heap(self, **facts):
        nodes, edges = self.nodes, [edge for node in self.nodes for edge in node.edges]
        first = [sum(len(node.edges) for node in nodes[:end]) for end in range(len(nodes) + 1)]
        buffers = sorted((node for node in nodes if node.origin), key=lambda node: -node.nbytes)
        estimates = sorted((each for each in nodes if each.estimate), key=lambda n: -n.estimate)
        kinds, node_kinds = _table(node.kind for node in nodes)
        steps, edge_steps = _table(edge[1] for edge in edges)
        origins, buffer_origins = _table(node.origin for node in buffers)
        defaults = {"process": ProcessTotals(1000 * MB), "has_magics": True, "notes": ()}
        return HeapGraph(
            graph=Graph.from_columns(
                Numbers("I", first),
                Numbers("I", [self.number(edge[0]) for edge in edges]),
                Numbers("B", [edge[2] for edge in edges]),
            ),
            holders=tuple(self.holders),
            first_object_bytes=tuple(node.object_bytes for node in nodes[: len(self.holders)]),
            node_kinds=node_kinds,
            node_object_bytes=Numbers("Q", [node.object_bytes for node in nodes]),
            node_refcounts=Numbers("I", [1] * len(nodes)),
            node_ids=Numbers("Q", [0] * len(nodes)),
            kinds=kinds,
            edge_steps=edge_steps,
            edge_positions=Numbers("I", [edge[3] for edge in edges]),
            steps=steps,
            attribute_tables={},
            buffer_nodes=Numbers("I", map(self.number, buffers)),
            buffer_sizes=Numbers("Q", [node.nbytes for node in buffers]),
            buffer_origins=buffer_origins,
            origins=origins,
            estimate_nodes=Numbers("I", map(self.number, estimates)),
            estimate_sizes=Numbers("Q", [node.estimate for node in estimates]),
            sites={self.number(node): node.site for node in buffers if node.site},
            **defaults | facts,
        )


def _table(values):
    values = list(values)
    table = tuple(dict.fromkeys(values))
    return table, Numbers("I", map(table.index, values))
