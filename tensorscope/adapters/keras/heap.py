"""Name the paths through Keras' objects.

Keras stores each layer and weight in several private lists, and shows them through properties. One
of those references is moved to where a user would look for it, so that the shortest path reads
`model.layers[1].kernel`.
"""

from collections.abc import Iterable, Mapping

from tensorscope.adapters.base.heap import HeapAdapter, Reader
from tensorscope.adapters.base.stored import class_attribute, loaded, stored_attributes
from tensorscope.adapters.base.strides import describe_layout
from tensorscope.adapters.keras.members import (
    items_of,
    keras_class,
    layers_of,
    public_members,
    stored_list,
    variable_class,
)
from tensorscope.model.graph import NO_POSITION, Kind, Role


class KerasAdapter(HeapAdapter):
    def readers(self) -> Mapping[type, Reader]:
        readers = {
            variable_class(): self._read_variable,
            keras_class("Layer"): self._read_layer,
            keras_class("BaseOptimizer"): self._read_optimizer,
            keras_class("History"): self._read_history,
        }
        if None in readers:
            raise LookupError("its classes have moved")
        return readers

    def roles(self) -> Mapping[type, Role]:
        return {
            keras_class("Layer"): Role.LAYER,
            keras_class("BaseOptimizer"): Role.OPTIMIZER,
            keras_class("History"): Role.HISTORY,
        }

    def add_roots(self) -> None:
        state = loaded("keras.src.backend.common.global_state", "GLOBAL_STATE_TRACKER")
        if state is not None:
            heap = self.scene.heap
            heap.describe(heap.node(state), Kind("Keras' global state", Role.SESSION))

    def _read_history(self, node: int, history: object) -> None:
        state = stored_attributes(history)
        if state.get("_model") is not None:
            self._move(node, (state, history), state["_model"], ".model")

    def _read_variable(self, node: int, variable: object) -> None:
        state = stored_attributes(variable)
        value, dtype, shape = (state.get(name) for name in ("_value", "_dtype", "_shape"))
        if value is None or type(dtype) is not str or type(shape) is not tuple:
            return
        role = Role.PARAMETER if state.get("_trainable") is True else Role.ARRAY
        self.scene.heap.describe(node, Kind("keras.Variable", role, describe_layout(dtype, shape)))
        # A path may go on through a torch parameter, to its gradient.
        step = ".value" if class_attribute(type(value), "grad") is not None else ""
        self._move(node, (state, variable), value, step)

    def _read_layer(self, node: int, layer: object) -> None:
        state = stored_attributes(layer)
        for name, value in public_members(layer).items():
            self._move(node, (state, layer), value, f".{name}")
        for position, each in enumerate(layers_of(layer)):
            self._move(node, [stored_list(layer, "_layers")], each, ".layers", position)

    def _read_optimizer(self, node: int, optimizer: object) -> None:
        variables = stored_list(optimizer, "_variables")
        for position, each in enumerate(items_of(variables)):
            self._move(node, [variables], each, ".variables", position)

    def _move(
        self,
        node: int,
        containers: Iterable[object],
        value: object,
        step: str,
        position: int = NO_POSITION,
    ) -> None:
        """Make one container's reference to a value the node's own."""
        heap = self.scene.heap
        target = heap.node(value)
        for container in containers:
            source = heap.find(id(container))
            if source is not None and heap.cut(source, target):
                heap.link(node, target, step, 0, position)
                return
