"""What TensorFlow's Python objects have stored. Nothing here runs an op or starts the context."""

from typing import Any

from tensorscope.adapters.base.stored import is_instance, loaded, stored_attributes


def internal(module: str, name: str) -> Any:
    """A global of one of `tensorflow.python`'s modules, or None if it has moved."""
    return loaded(f"tensorflow.python.{module}", name)


def tensor_type() -> Any:
    """It cannot be subclassed."""
    return internal("framework.ops", "EagerTensor")


def variable_type() -> Any:
    return internal("ops.resource_variable_ops", "BaseResourceVariable")


def started_devices() -> list[str]:
    """The full names of the eager context's devices. There are none until it has started."""
    state = stored_attributes(internal("eager.context", "_context"))
    return list(state.get("_context_devices") or ()) if state.get("_initialized") else []


def device_named(full_name: str) -> str:
    """`cuda:0` for `/job:localhost/replica:0/task:0/device:GPU:0`."""
    kind, _, index = full_name.rpartition("device:")[2].lower().partition(":")
    return "cpu" if kind in ("cpu", "") else f"{'cuda' if kind == 'gpu' else kind}:{index}"


def dtype_numbered(number: int) -> Any:
    return internal("framework.dtypes", "_INTERN_TABLE")[number]


def handle_of(variable: object) -> Any:
    """The tensor that stands for a variable's resource. None for a variable in a graph."""
    handle = stored_attributes(variable).get("_handle")
    return handle if type(handle) is tensor_type() else None


def declared_shape(variable: object) -> tuple[int | None, ...] | None:
    """A size or the whole shape is None where the variable lets it change."""
    shape = stored_attributes(variable).get("_shape")
    is_shape = is_instance(shape, internal("framework.tensor_shape", "TensorShape"))
    return shape._dims if is_shape else None  # type: ignore[union-attr]


def declared_dtype(variable: object) -> Any:
    return stored_attributes(variable)["_dtype"]
