"""Writes to ts.Tensor, which follows NumPy's rules."""

from __future__ import annotations

from typing import Any

from tensorscope._native.tensor import introspect
from tensorscope.adapters.primitives import layout_of
from tensorscope.adapters.stored import is_instance
from tensorscope.adapters.writes.numpy import ArrayTarget
from tensorscope.adapters.writes.protocol import NotAWrite, Plan, Target, Write
from tensorscope.model.writes import NO_INDEX, Undecided
from tensorscope.tensor import Tensor


def target_for(value: Any) -> Target | None:
    if not is_instance(value, Tensor):
        return None
    if introspect.handle_facts(value).role == "released":
        raise Undecided("the handle has been released", "forbidden")
    # Its dtype is NumPy's, which the write itself would import too.
    layout, writeable = layout_of(value), not value.readonly
    return _TensorTarget(value, layout, value.dtype, writeable, copy="", gives_scalars=False)


class _TensorTarget(ArrayTarget):
    def attribute(self, name: str) -> object:
        if name != "T":
            raise LookupError(name)
        return super().attribute(name)

    def call(self, name: str, arguments: tuple[object, ...]) -> Target:
        raise LookupError(name)

    def plan(self, write: Write) -> Plan:
        if write.how == "method" and write.name != "copy_from":
            raise NotAWrite
        if write.how != "method" and self.dtype.name != "bfloat16":
            return super().plan(write)
        plan = Plan(checked=False)
        plan.cover(self.value, self.layout, NO_INDEX)
        if not self.writeable:
            plan.add("forbidden", "the tensor is read-only")
        if write.how in ("operator", "function"):
            plan.add("forbidden", "bfloat16 has no arithmetic")
        return plan
