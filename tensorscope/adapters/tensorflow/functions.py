"""Traced functions. What a trace captures is in Python objects, which the walk has seen."""

from collections.abc import Iterator
from typing import Any

from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.base.stored import is_instance, loaded, stored_attributes
from tensorscope.adapters.tensorflow.access import internal
from tensorscope.model.graph import Kind, Role
from tensorscope.model.units import plural

# A function has a few traces by design, as for training, testing and a last short batch.
_MANY_TRACES = 16
_REGISTERED = Kind("a custom gradient", Role.REGISTERED)


def trace_cache_type() -> Any:
    return loaded("tensorflow.core.function.polymorphism.function_cache", "FunctionCache")


def read_trace_cache(scene: Scene, node: int, cache: Any) -> None:
    count = len(getattr(cache, "_primary", ())) if type(cache) is trace_cache_type() else 0
    if count >= _MANY_TRACES:
        kind = Kind("FunctionCache", Role.TRACES, plural(count, "traced graph"), length=count)
        scene.heap.describe(node, kind)
        scene.heap.keep(node)


def describe_custom_gradients(scene: Scene) -> None:
    """Each trace of a `tf.custom_gradient` registers a closure over its graph, for good."""
    registry = internal("framework.ops", "gradient_registry")
    for name, entry in list(getattr(registry, "_registry", {}).items()):
        if name.startswith("CustomGradient-"):
            scene.heap.describe(scene.heap.node(entry), _REGISTERED)


def captured_by(wrapper: object) -> Iterator[object]:
    """The tensors that a dataset's function has captured. None, for any other object."""
    if is_instance(wrapper, internal("data.ops.structured_function", "StructuredFunctionWrapper")):
        function = stored_attributes(wrapper).get("_function")
        yield from stored_attributes(function).get("_captured_inputs") or ()
