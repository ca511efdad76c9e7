"""The calls that write to a whole set of tensors: an optimizer's step, and its like."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tensorscope.adapters.base.stored import (
    base_classes,
    is_instance,
    own_members,
    stored_attributes,
)
from tensorscope.adapters.base.writes import Call, Plan, Write
from tensorscope.adapters.torch.access import gradient_of
from tensorscope.adapters.torch.views import field_of
from tensorscope.adapters.torch.writes.layers import is_layer, named_layers, named_members
from tensorscope.adapters.torch.writes.target import target_for
from tensorscope.model.writes import DATA, Undecided

_Home = tuple[object, Any]  # a tensor, after what keeps it
_PACKAGES = ("torch.optim.", "torch.nn.modules.")
_SCHEDULER_MARKS = {"_wrapped_by_lr_sched", "_with_counter"}
_STEP_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_LOAD_HOOKS = ("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks")


def plan_call(call: Call) -> Plan | None:
    torch = sys.modules["torch"]
    clipping = (torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grad_value_)
    if any(call.function is each for each in clipping):
        return _plan(_gradients(_tensors(call.given(0, "parameters"), call)))
    if call.owner is torch and call.name.startswith("_foreach_") and call.name.endswith("_"):
        return _plan_each(call)
    if is_instance(call.owner, torch.optim.Optimizer) and call.name in ("step", "zero_grad"):
        _require_torchs(call.owner, call.name)
        groups = stored_attributes(call.owner)["param_groups"]
        parameters = [each for group in groups for each in group["params"]]
        return _step(call, groups) if call.name == "step" else _zero_grad(call, parameters)
    if is_layer(call.owner) and call.name == "zero_grad":
        _require_torchs(call.owner, call.name, "parameters")
        return _zero_grad(call, [each for _, each in named_members(call.owner, "_parameters")])
    if is_layer(call.owner) and call.name == "load_state_dict":
        _require_torchs(call.owner, call.name)
        return _load(call)
    return None


def _require_torchs(owner: object, *methods: str) -> None:
    state = stored_attributes(owner)
    for name in methods:
        home = next(cls for cls in base_classes(type(owner)) if name in own_members(cls))
        # A scheduler wraps `step`, only to note that it was called.
        marks = stored_attributes(state.get(name)).keys() & _SCHEDULER_MARKS
        is_torchs = own_members(home)["__module__"].startswith(_PACKAGES)
        if not is_torchs or (name in state and not marks):
            raise Undecided(f"its `{name}` is not torch's own, so only running shows its writes")


def _tensors(given: Any, call: Call) -> list[Any]:
    tensors = given if type(given) is list else [given]
    if not all(is_instance(each, sys.modules["torch"].Tensor) for each in tensors):
        raise Undecided(f"only running shows which tensors `{call.name}` is given: name a list")
    return tensors


def _gradients(parameters: Iterable[Any]) -> list[_Home]:
    pairs = ((each, gradient_of(each)) for each in parameters)
    return [(each, gradient) for each, gradient in pairs if gradient is not None]


def _plan(homes: Iterable[_Home]) -> Plan:
    """torch makes all these writes without gradients."""
    plan = Plan(is_collective=True, summary="there is nothing for it to write to")
    with sys.modules["torch"].no_grad():
        for home, tensor in homes:
            _include(plan, tensor, Write("any"))
            plan.homes.append((home, tensor))
    return plan


def _include(plan: Plan, tensor: Any, write: Write) -> None:
    target = target_for(tensor)
    assert target is not None
    plan.include(target.plan(write))
    plan.fix = None


def _plan_each(call: Call) -> Plan:
    plan, tensor = Plan(is_collective=True), sys.modules["torch"].Tensor
    given = [*call.arguments[1:], *call.keywords.values()]
    operands = [each for part in given for each in (part if type(part) is list else [part])]
    may_record = any(
        each is DATA or (is_instance(each, tensor) and field_of(each, "requires_grad"))
        for each in operands
    )
    if may_record and sys.modules["torch"].is_grad_enabled():
        plan.add("unknown", "an operand may require grad, and be saved for backward()")
    for each in _tensors(call.given(0, "self"), call):
        _include(plan, each, Write("any"))
    return plan


def _step(call: Call, groups: list[dict[str, Any]]) -> Plan:
    state = stored_attributes(call.owner)
    plan = _plan(home for group in groups for home in _stepped(group, state["state"]))
    # Whoever has one parameter's dict, as `state_dict()` does, sees its tensors change.
    tables = [(state["state"], table) for table in dict.values(state["state"])]
    is_table = {id(table) for _, table in tables}
    plan.homes = [*tables, *(home for home in plan.homes if id(home[0]) not in is_table)]
    shared = vars(sys.modules["torch.optim.optimizer"])
    hooks = [each for name in _STEP_HOOKS for each in (state.get(name), shared.get(_global(name)))]
    if any(hooks) or call.given(0, "closure") is not None:
        plan.add("unknown", "the step also runs a closure or a hook, which may write too")
    if any(group.get("differentiable") for group in groups):
        plan.add("unknown", "a differentiable step records its writes")
    return plan


def _global(hooks: str) -> str:
    return "_global" + hooks.replace("_step", "")


def _stepped(group: dict[str, Any], state: dict[Any, Any]) -> Iterator[_Home]:
    for parameter, gradient in _gradients(group["params"]):
        yield group["params"], parameter
        # Where it steps many tensors at once, SGD adds Nesterov's momentum to the gradient itself.
        is_batched = group.get("foreach") or not field_of(parameter, "is_cpu")
        if group.get("nesterov") and is_batched:
            yield parameter, gradient
        table = dict.get(state, parameter, {})
        for value in table.values():
            if is_instance(value, sys.modules["torch"].Tensor):
                yield table, value


def _zero_grad(call: Call, parameters: list[Any]) -> Plan:
    sets_to_none = call.given(0, "set_to_none", True)
    if sets_to_none is DATA:
        raise Undecided("only running shows if it zeroes the gradients or drops them")
    if sets_to_none:
        return Plan(is_collective=True, summary="it drops the gradients, and writes to none")
    return _plan(_gradients(parameters))


def _load(call: Call) -> Plan:
    assigns, values = call.given(2, "assign", False), call.given(0, "state_dict")
    if assigns is DATA:
        raise Undecided("only running shows if it writes to the parameters or replaces them")
    if assigns:
        text = "`assign=True` replaces the parameters, so an optimizer would keep the old ones"
        return Plan(is_collective=True).add("copies", text)
    # A layer that is used twice is loaded under either of its names.
    layers = list(named_layers(call.owner))
    children = sum(len(stored_attributes(layer)["_modules"]) for _, layer in layers)
    has_keys = is_instance(values, dict) and all(type(key) is str for key in dict.keys(values))
    keys = set(dict.keys(values)) if has_keys and children == len(layers) - 1 else None
    homes, has_hooks = [], False
    for prefix, layer in layers:
        _require_torchs(layer, "_load_from_state_dict")
        state = stored_attributes(layer)
        has_hooks |= any(map(state.get, _LOAD_HOOKS))
        for table in (state["_parameters"], state["_buffers"]):
            for name, tensor in table.items():
                is_loaded = keys is None or prefix + name in keys
                if is_loaded and tensor is not None:
                    is_kept = name not in state["_non_persistent_buffers_set"]
                    homes += [(table, tensor)] * is_kept
    plan = _plan(homes)
    return (
        plan.add("unknown", "loading also runs hooks, which may write too") if has_hooks else plan
    )
