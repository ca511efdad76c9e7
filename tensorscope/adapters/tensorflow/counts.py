"""How many owners the C++ structs behind a tensor or variable have."""

from tensorscope._native.heap.memory import Memory
from tensorscope.adapters.base.stored import is_instance
from tensorscope.adapters.tensorflow import access, probe
from tensorscope.adapters.tensorflow.structs import COUNT_WORD, Structs, Variable


def owner_counts(value: object) -> dict[str, int]:
    """Empty if they cannot be read. A tensor's handle owns its buffer twice, a variable once."""
    is_variable = is_instance(value, access.variable_type())
    tensor = access.handle_of(value) if is_variable else value
    structs = probe.structs(Memory()) if type(tensor) is access.tensor_type() else None
    handle = structs.handle_of(tensor) if structs else 0
    if structs is None or not handle:
        return {}
    counts = {"handle": structs.memory.word(handle, COUNT_WORD)}
    buffer = structs.buffer_of(tensor)
    if is_variable:
        variable = variable_of(structs, value)
        buffer = variable.buffer if variable else None
    if buffer is not None:
        counts["buffer"] = buffer.owners
        if buffer.family == "slice" and (root := structs.root_of(buffer)):
            counts["root buffer"] = root.owners
    return counts


def variable_of(structs: Structs, variable: object) -> Variable | None:
    handle = access.handle_of(variable)
    resource = None if handle is None else structs.buffer_of(handle)
    return structs.variable(resource) if resource and resource.family == "resource" else None
