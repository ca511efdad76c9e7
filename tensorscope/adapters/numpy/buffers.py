"""Writes to a bytearray or a memoryview."""

import sys
from typing import Any

from tensorscope.adapters.base.samples import rehearsal
from tensorscope.adapters.base.strides import Layout
from tensorscope.adapters.base.writes import Plan, Target, Write
from tensorscope.adapters.numpy.writes import ArrayTarget
from tensorscope.model.writes import Undecided

_FORMATS = frozenset("bBhHiIlLqQfd?")


class BufferTarget(Target):
    def plan(self, write: Write) -> Plan:
        try:
            view: Any = memoryview(self.value)
        except ValueError:
            raise Undecided("the memoryview has been released", "forbidden") from None
        if view.ndim != 1 or view.format not in _FORMATS:
            raise Undecided("only a flat memoryview of plain numbers is understood")
        # Python itself does not tell a buffer's address.
        layout = ArrayTarget.of(sys.modules["numpy"].asarray(view)).layout
        plan = Plan()
        if view.readonly:
            plan.add("forbidden", "the memoryview is read-only")
        if write.how != "any":
            _check_assignment(write, layout, view.format, plan)
        plan.cover(self.value, layout, write.index)
        return plan


def _check_assignment(write: Write, layout: Layout, code: Any, plan: Plan) -> None:
    value = write.value.sample if write.value and write.value.is_exact else None
    if write.how == "assign" and type(write.index) is int:
        plan.checked = value is not None
        if plan.checked:
            with rehearsal("Python", plan):
                memoryview(bytearray(layout.itemsize)).cast(code)[0] = value
        return
    is_slice = write.how == "assign" and type(write.index) is slice
    part = layout.view(write.index) if is_slice else None
    if not (part and code == "B" and type(value) is bytes and part.shape == (len(value),)):
        raise Undecided("this may resize the buffer or raise, which only running shows")
