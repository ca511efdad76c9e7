"""Make a write for real, and see what it changes."""

import sys
import types

import numpy as np

import tensorscope as ts


def gradients(tensor):
    """None for a tensor without a graph."""
    torch = sys.modules.get("torch")
    try:
        if torch is None or not isinstance(tensor, torch.Tensor) or tensor.grad_fn is None:
            return None
        leaves, seen, pending = set(), {None}, [tensor.grad_fn]
        while pending:
            node = pending.pop()
            leaves |= {node.variable} if hasattr(node, "variable") else set()
            children = {child for child, _ in node.next_functions} - seen
            seen |= children
            pending += children
        found = torch.autograd.grad(tensor.sum(), [*leaves], retain_graph=True, allow_unused=True)
        return sorted(
            round(each.sum().item(), 9) for each in found if each is not None and each.any()
        )
    except RuntimeError:
        return "raises"


def contents(value):
    """Plain data that changes whenever anything that can be read from the value does."""
    if isinstance(value, types.ModuleType | type):
        return None
    if isinstance(value, types.FunctionType):
        return contents([value.__defaults__, [c.cell_contents for c in value.__closure__ or ()]])
    if isinstance(value, dict):
        return contents(list(value.values()))
    if isinstance(value, list | tuple):
        return [contents(item) for item in value]
    if isinstance(value, ts.Tensor):
        try:
            return contents(np.from_dlpack(value))
        except ts.OwnershipError:
            return "released"
    if hasattr(value, "state_dict"):
        return contents(value.state_dict())
    if hasattr(value, "toarray"):
        return contents(value.toarray())
    if hasattr(value, "tolist"):
        return repr(value.tolist()), gradients(value)
    return str(value)


def addresses(value):
    """Where the data of an array or table lies."""
    if isinstance(value, np.ndarray):
        return addresses(value.base) if isinstance(value.base, np.ndarray) else {value.ctypes.data}
    if hasattr(value, "unsafe_buffer_pointer"):
        return {value.unsafe_buffer_pointer()}
    if hasattr(value, "untyped_storage"):
        return set() if value.is_sparse else {value.untyped_storage().data_ptr()}
    if hasattr(value, "_mgr"):
        parts = [getattr(block.values, "_ndarray", block.values) for block in value._mgr.blocks]
    elif hasattr(value, "get_columns"):
        parts = value.get_columns()
    elif hasattr(value, "to_arrow"):
        parts = [value.to_arrow()]
    elif hasattr(value, "_pa_array"):
        parts = value._pa_array.chunks
    elif hasattr(value, "buffers") and not hasattr(value, "state_dict"):
        return {buffer.address for buffer in value.buffers() if buffer is not None}
    elif hasattr(value, "data_vars"):
        parts = [each.data for each in value.data_vars.values()]
    else:
        parts = [getattr(value, name) for name in ("data", "_data") if hasattr(value, name)][:1]
    return {address for part in parts for address in addresses(part)}


def write(namespace, statement):
    """Returns whether it raised, and the names whose values or gradients changed."""

    def observe():
        return {name: contents(value) for name, value in namespace.items() if name[0] != "_"}

    before, raised = observe(), False
    try:
        exec(statement, namespace)
    except Exception:
        raised = True
    after = observe()
    return raised, {name for name in before if before[name] != after[name]}
