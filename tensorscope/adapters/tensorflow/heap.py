from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from tensorscope._native.writes.footprint import Footprint
from tensorscope.adapters.base.heap import Describer, HeapAdapter, Reader
from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.base.stored import is_instance, stored_attributes
from tensorscope.adapters.tensorflow import access, functions, probe
from tensorscope.adapters.tensorflow.buffers import PACKAGE
from tensorscope.adapters.tensorflow.kinds import Kinds
from tensorscope.adapters.tensorflow.shapes import Shapes
from tensorscope.adapters.tensorflow.tapes import Tapes
from tensorscope.adapters.tensorflow.tensors import Tensors
from tensorscope.model.findings import Holder
from tensorscope.model.graph import Kind, Role


class TensorFlowAdapter(HeapAdapter):
    def __init__(self, scene: Scene, library: Library) -> None:
        super().__init__(scene, library)
        self._structs = probe.structs(scene.memory)
        self._tensors = self._structs and Tensors(scene, self._structs)
        self._datasets: list[object] = []

    def readers(self) -> Mapping[type, Reader]:
        reader = self._tensors or Shapes(self.scene)
        readers: dict[Any, Reader] = {
            access.tensor_type(): reader.read_tensor,
            access.variable_type(): reader.read_variable,
            access.internal("eager.backprop", "GradientTape"): Tapes(self.scene).read,
            functions.trace_cache_type(): partial(functions.read_trace_cache, self.scene),
            _dataset_type(): lambda node, dataset: self._datasets.append(dataset),
        }
        if self._structs and self._tensors:
            readers[self._structs.offsets.view_base] = self._tensors.read_view_base
        if access.tensor_type() is None or access.variable_type() is None:
            raise LookupError("its classes have moved")
        return {base: read for base, read in readers.items() if base is not None}

    def roles(self) -> Mapping[type, Role]:
        return {_dataset_type(): Role.STORE} if _dataset_type() else {}

    def describers(self) -> Mapping[type, Describer]:
        self._kinds = Kinds()
        return {access.tensor_type(): self._describe_unsized}

    def _describe_unsized(self, tensor: object) -> Kind:
        """Strings, and the handles of datasets and iterators, keep more than their buffers."""
        buffer = self._structs and self._structs.buffer_of(tensor)
        return self._kinds.of(tensor) if buffer else Kind("tf.Tensor")

    def add_roots(self) -> None:
        functions.describe_custom_gradients(self.scene)
        # Every tensor refers to the context, and every dataset and trace to the default graph.
        graphs = access.internal("framework.ops", "_default_graph_stack")
        shared = {
            "<the eager context>": access.internal("eager.context", "_context"),
            "<the default graph>": getattr(graphs, "_global_default_graph", None),
        }
        heap, holder = self.scene.heap, self.scene.holder(Holder("module", PACKAGE))
        for step, value in shared.items():
            if value is not None:
                heap.anchor(heap.node(value), holder)
                heap.link(holder, heap.node(value), step)

    def connect(self) -> None:
        if self._tensors:
            self._tensors.buffers.find_lenders()

    def owner_at(self, address: int, data: int, device: str) -> int | None:
        return self._tensors.buffers.owner_at(address, data, device) if self._tensors else None

    def finish(self) -> None:
        if not self._tensors:
            return
        # A dataset, its iterators and the slices in their buffers refer to its inputs any number
        # of times. Each of those keeps the Python dataset alive, which has the inputs too.
        for dataset in self._datasets:
            for tensor in _inputs_of(dataset):
                self._tensors.vouch_for(tensor)
        self._tensors.buffers.report_unexplained()

    def lenders(self) -> Iterable[tuple[int, str, int, int]]:
        return self._tensors.buffers.lenders() if self._tensors else ()

    def views(self, device: str, low: int, high: int) -> Iterable[tuple[int, Footprint]]:
        return self._tensors.buffers.views(device, low, high) if self._tensors else ()

    def rivals(self, value: object) -> Iterable[int]:
        return self._tensors.rivals_of(value) if self._tensors else ()


def _dataset_type() -> Any:
    return access.internal("data.ops.dataset_ops", "DatasetV2")


def _inputs_of(dataset: object) -> list[object]:
    inputs: list[object] = []
    for value in stored_attributes(dataset).values():
        inputs += (
            list.copy(value) if is_instance(value, list) else [value, *functions.captured_by(value)]
        )
    return [each for each in inputs if type(each) is access.tensor_type()]
