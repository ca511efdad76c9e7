from tensorscope._native.graph.index import Graph

class Components:
    def __init__(self, graph: Graph, skip: int) -> None: ...
