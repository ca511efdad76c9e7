"""JAX, whose arrays never change."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

from tensorscope.adapters.stored import is_instance
from tensorscope.adapters.writes.protocol import NotAWrite, Plan, Source, Target, Write
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import Undecided

# By operator, the method of `array.at[index]`. Assignment has no operator.
_UPDATES = {
    "": "set",
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "pow": "power",
}


def target_for(value: Any) -> Target | None:
    is_jax = is_instance(value, sys.modules["jax._src.array"].ArrayImpl)
    return _JaxTarget(value) if is_jax else None


class _JaxTarget(Target):
    outranks_numpy = True

    def item(self, index: object) -> object:
        return self

    def plan(self, write: Write) -> Plan:
        if write.how == "method":
            raise NotAWrite
        if self.value.is_deleted():
            raise Undecided("the array has been deleted or donated", "forbidden")
        if write.is_whole_operator:
            size = format_bytes(self.value.nbytes)
            return Plan().add("copies", f"JAX arrays are immutable: the name gets a new {size} one")
        plan = Plan(fix=partial(_functional_update, write.name))
        return plan.add("forbidden", "JAX arrays are immutable")


def _functional_update(operator: str, source: Source) -> str | None:
    if not source.key or operator not in _UPDATES:
        return None
    array = source.target
    return f"{array} = {array}.at[{source.key}].{_UPDATES[operator]}({source.value})"
