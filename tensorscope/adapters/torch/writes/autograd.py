"""Whether autograd allows a write, and whether it spoils the graph that its own statement builds.

Graphs that exist already are found in the heap. What each operation saves for backward() is
in torch's tools/autograd/derivatives.yaml.
"""

import sys
import textwrap

from tensorscope.adapters.base.writes import Input, Plan, Wording, Write
from tensorscope.adapters.torch.writes.layers import is_layer, is_understood, learns, saves_input
from tensorscope.adapters.torch.writes.tensor import (
    TensorFacts,
    is_initialiser,
    names,
    operation_of,
)

_SAVE_NO_OPERAND = names(
    "add sub neg copy fill zero sum mean clone item tolist len size numel dim "
    "compare any all argmax argmin zeros_like ones_like rand_like randn_like"
)
_PRODUCTS = names("mul matmul")
_QUOTIENTS = names("div truediv true_divide")
SAVE_RESULT = names("relu exp expm1 sigmoid tanh tan sqrt rsqrt reciprocal")
_SAVE_NO_RESULT = _SAVE_NO_OPERAND | _PRODUCTS | _QUOTIENTS | names("clamp clip masked_fill abs")


def check_autograd(tensor: TensorFacts, write: Write, plan: Plan) -> None:
    if tensor.is_inference and not sys.modules["torch"].is_inference_mode_enabled():
        text = "it is an inference tensor, and torch raises only after it has changed the data"
        plan.add("forbidden", text)
    records = _records(tensor, write)
    if records is False:
        if tensor.origin and tensor.requires_grad:
            plan.add("shared", f"it {tensor.origin}, so any later use with gradients raises")
    elif refusal := _refusal(tensor, write):
        add = plan.add_incurable if write.is_out else plan.add
        if records:
            add("forbidden", refusal)
        else:
            add("unknown", f"this raises if the right-hand side requires grad: {refusal}")
        if tensor.requires_grad and not tensor.origin:
            plan.fix = _without_gradients
    elif tensor.counter != 0:  # a graph that is built on `.data` is dropped at once
        _check_own_graph(tensor, write, records, plan)


def _records(tensor: TensorFacts, write: Write) -> bool | None:
    """Whether the write becomes part of a graph. None if only running would show."""
    # The functions of torch.nn.init switch gradients off themselves.
    if not sys.modules["torch"].is_grad_enabled() or is_initialiser(write.function):
        return False
    inputs = [each for each in write.inputs if _requires_grad(each)]
    if any(map(_passes_a_recorded_layer, write.inputs)):
        return True
    earlier = [_records(tensor, each) for each in write.earlier[-1:]]
    if (
        tensor.requires_grad
        or True in earlier
        or any(operand and operand.requires_grad for operand in write.operands)
        or any(not each.operation for each in inputs)
    ):
        return True
    return None if inputs or write.calls_user_code or None in earlier else False


def _requires_grad(each: Input) -> bool:
    return isinstance(each.target, TensorFacts) and each.target.requires_grad


def _passes_a_recorded_layer(each: Input) -> bool:
    is_known = isinstance(each.target, TensorFacts) and is_understood(each.callee)
    return is_known and (_requires_grad(each) or learns(each.callee))


def _refusal(tensor: TensorFacts, write: Write) -> str | None:
    """Why autograd would not record the write."""
    if write.is_out:
        return "functions with out= do not record gradients, and this needs them"
    if tensor.origin:
        return f"it {tensor.origin}, and autograd cannot record a write to that"
    if tensor.requires_grad and (tensor.is_leaf or tensor.views_leaf):
        what = "a leaf" if tensor.is_leaf else "a view of a leaf"
        return f"it is {what} that requires grad, and gradients are being recorded"
    return None


def _without_gradients(source: Wording) -> str:
    body = textwrap.indent(source.statement, "    ")
    return f"{source.imports('torch')}with torch.no_grad():\n{body}"


def _check_own_graph(tensor: TensorFacts, write: Write, records: bool | None, plan: Plan) -> None:
    operation = operation_of(write)
    saves = [_is_saved(each, operation) for each in write.inputs if _is_hit(each, tensor)]
    if write.is_followed and operation not in _SAVE_NO_RESULT:
        saves.append(True if operation in SAVE_RESULT else None)
    if records and True in saves:
        plan.add("shared", "it overwrites a tensor that its own backward() needs")
    elif True in saves or None in saves:
        plan.add("unknown", "the statement reads the tensor, and may save it for backward() first")
    else:
        return
    plan.spoils_own_graph = True


def _is_hit(each: Input, written: TensorFacts) -> bool:
    read = each.target
    return isinstance(read, TensorFacts) and (
        read.counter == written.counter
        or read.layout.footprint().overlap(written.layout.footprint()) != 0
    )


def _is_saved(each: Input, write_operation: str) -> bool | None:
    """Whether a recorded operation keeps this input. None if that is not known."""
    if isinstance(each.target, TensorFacts) and is_layer(each.callee):
        return saves_input(each.callee, each.target)
    operation = each.operation or write_operation
    if operation in _SAVE_NO_OPERAND:
        return False
    if operation not in _PRODUCTS | _QUOTIENTS | {"pow"}:
        return None
    # One side is kept for the other's gradient. A divisor or a power needs itself too.
    needs_itself = operation == "pow" or (operation in _QUOTIENTS and not each.on_left)
    if not each.operation or (needs_itself and _requires_grad(each)):
        return True
    return each.other_requires_grad
