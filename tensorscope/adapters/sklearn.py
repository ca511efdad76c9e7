"""scikit-learn. Most of it is NumPy arrays, but a tree allocates its nodes and values itself."""

import sys
from collections.abc import Mapping
from typing import Any

from tensorscope.adapters.base.heap import HeapAdapter, Reader
from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.stored import imported, type_name
from tensorscope.model.graph import Kind, Role

_VALUE_BYTES = 8


class SklearnAdapter(HeapAdapter):
    def readers(self) -> Mapping[type, Reader]:
        self._trees = imported("sklearn.tree._tree")
        return {} if self._trees is None else {self._trees.Tree: self._read_tree}

    def roles(self) -> Mapping[type, Role]:
        return {sys.modules[self.library.module].BaseEstimator: Role.STORE}

    def _read_tree(self, node: int, tree: Any) -> None:
        heap = self.scene.heap
        heap.describe(node, Kind(type_name(type(tree)), Role.ARRAY, "decision tree"), True)
        values = tree.n_outputs * tree.max_n_classes * _VALUE_BYTES
        if nbytes := tree.capacity * (self._trees.NODE_DTYPE.itemsize + values):
            # The nodes and the values lie apart, so there is no one address.
            heap.own(node, heap.origin("cpu", "sklearn"), 0, nbytes)


LIBRARY = Library("scikit-learn", "sklearn.base", heap=SklearnAdapter, understood=("sklearn",))
