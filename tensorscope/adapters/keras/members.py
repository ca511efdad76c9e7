"""What the public attributes of Keras' objects would give, without running their properties."""

from typing import Any

from tensorscope.adapters.base.stored import class_attribute, is_instance, loaded, stored_attributes

_CLASSES = {
    "Variable": "backend.common.variables",
    "KerasVariable": "backend.common.variables",  # its name before Keras 3.7
    "Layer": "layers.layer",
    "Model": "models.model",
    "Sequential": "models.sequential",
    "InputLayer": "layers.core.input_layer",
    "BaseOptimizer": "optimizers.base_optimizer",
    "History": "callbacks.history",
}


def keras_class(name: str) -> Any:
    return loaded(f"keras.src.{_CLASSES[name]}", name)


def variable_class() -> Any:
    return keras_class("Variable") or keras_class("KerasVariable")


def public_members(layer: object) -> dict[str, object]:
    """The weights, sublayers and optimizer that a layer's attributes would give."""
    state, members = stored_attributes(layer), {}
    wanted = (variable_class(), keras_class("Layer"), keras_class("BaseOptimizer"))
    for name, value in state.items():
        if type(name) is not str or not any(is_instance(value, cls) for cls in wanted):
            continue
        if name.isidentifier() and not name.startswith("_"):
            members[name] = value
        # With LoRA or quantization, these properties compute their value.
        elif name in ("_kernel", "_embeddings") and _has_plain_weights(layer, name[1:]):
            members[name[1:]] = value
    return members


def _has_plain_weights(layer: object, name: str) -> bool:
    state = stored_attributes(layer)
    is_quantized = stored_attributes(state.get("_dtype_policy")).get("_quantization_mode")
    return _is_keras_property(layer, name) and not (state.get("lora_enabled") or is_quantized)


def _is_keras_property(value: object, name: str) -> bool:
    member = class_attribute(type(value), name)
    return type(member) is property and member.fget.__module__.startswith("keras.")


def layers_of(model: object) -> list[object]:
    """What `model.layers` would give. Other layers have no such attribute."""
    if not is_instance(model, keras_class("Model")) or not _is_keras_property(model, "layers"):
        return []
    layers = items_of(stored_list(model, "_layers"))
    if not is_instance(model, keras_class("Sequential")):
        return list({id(layer): layer for layer in layers}.values())
    has_input = bool(layers) and is_instance(layers[0], keras_class("InputLayer"))
    return layers[has_input:]


def stored_list(owner: object, name: str) -> object:
    """On TensorFlow it may be wrapped, for checkpoints."""
    values = stored_attributes(owner).get(name)
    return stored_attributes(values).get("_storage", values)


def items_of(values: Any) -> list[object]:
    return list.copy(values) if is_instance(values, list) else []
