"""Writes to variables, by the rules of TensorFlow's kernels. A tensor never changes.

A kernel writes in place only if `RefCountIsOne`: the buffer and its root each have one owner, and
the memory is TensorFlow's own. Otherwise the variable gets a copy, and the others keep the old
values. The first sparse access switches a variable to another regime, in which readers get copies,
sparse writes are always in place, and dense ones always copy.
"""

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

from tensorscope._native.heap.memory import Memory
from tensorscope.adapters.base.stored import is_instance, stored_attributes
from tensorscope.adapters.base.strides import Layout
from tensorscope.adapters.base.writes import (
    Extent,
    NotAWrite,
    Plan,
    Target,
    Wording,
    Write,
    WriteRules,
    require_inherited,
    require_plain_attributes,
)
from tensorscope.adapters.tensorflow import access, probe
from tensorscope.adapters.tensorflow.counts import variable_of
from tensorscope.adapters.tensorflow.kinds import bytes_of
from tensorscope.adapters.tensorflow.shapes import is_built
from tensorscope.adapters.tensorflow.structs import Buffer, Structs, Variable
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import NO_INDEX, Reason, Undecided

DENSE_WRITES = ("assign", "assign_add", "assign_sub")
_REFUSED_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**"}
# Their result never shares an operand's buffer, and their read of it ends with them.
_COMPUTING = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "neg", "compare")
_WRITING_NAMES = ("assign", "scatter", "resource", "apply", "inplace", "count_up")
# The first is what assign() returns.
_PLAIN_CLASSES = ("_UnreadVariable", "ResourceVariable", "BaseResourceVariable")
# A slice keeps its old values, though it can assign to its variable. The handle is the variable.
_BOOKKEEPING = ("assign", "_handle")
_ADOPTS = "assign() writes no element: the variable takes the value's buffer, and frees its own."


def is_mutator(name: str, owner: Target | None) -> bool:
    is_ours = owner is None or isinstance(owner, VariableTarget)
    return is_ours and (name in DENSE_WRITES or name.startswith(("scatter_", "batch_scatter_")))


def defines(function: Any) -> bool:
    """Those that may write are left out, and so count as code that only running would show."""
    if function is access.internal("framework.indexed_slices", "IndexedSlices"):
        return function is not None
    if type(function) is not FunctionType:
        return False
    module, name = function.__module__, function.__name__.lower()
    is_op = type(module) is str and module.startswith(
        ("tensorflow.python.ops.", "tensorflow.python.framework.")
    )
    return is_op and not any(word in name for word in _WRITING_NAMES)


def target_for(value: Any) -> Target | None:
    if type(value) is access.tensor_type():
        return _TensorTarget(value)
    base = access.variable_type()
    return VariableTarget(value) if base and is_instance(value, base) else None


class _TensorTarget(Target):
    outranks_numpy = True

    def _is_ready(self) -> bool:
        structs = probe.structs(Memory())
        return structs.buffer_of(self.value) is not None if structs else is_built(self.value)

    def extent(self) -> Extent | None:
        return Extent(self.value._shape_tuple()) if self._is_ready() else None

    def dtype(self) -> Any:
        return access.dtype_numbered(self.value._datatype_enum()) if self._is_ready() else None

    def plan(self, write: Write) -> Plan:
        if write.how == "method" and write.name in stored_attributes(self.value):
            raise Undecided("this tensor is a slice of a variable: ask about `v[...].assign(...)`")
        if write.how == "method" and not is_mutator(write.name, None):
            raise NotAWrite
        if write.is_whole_operator:
            extent = self.extent()
            size = f"{format_bytes(bytes_of(self.dtype(), extent.shape))} " if extent else ""
            return Plan().add("copies", f"tensors are immutable: the name gets a new {size}one")
        return Plan().add("forbidden", "tensors are immutable: only a tf.Variable can be written")


class VariableTarget(Target):
    outranks_numpy = True

    def __init__(self, value: Any, index: object = NO_INDEX) -> None:
        super().__init__(value)
        self._index = index

    def item(self, index: object) -> object:
        if self._index is not NO_INDEX:
            raise LookupError(index)
        return VariableTarget(self.value, index)

    def extent(self) -> Extent | None:
        shape = self._shape() if self._index is NO_INDEX else None
        return None if shape is None else Extent(shape)

    def dtype(self) -> Any:
        return access.declared_dtype(self.value)

    def _shape(self) -> tuple[int, ...] | None:
        shape = access.declared_shape(self.value)
        return None if shape is None or None in shape else tuple(size or 0 for size in shape)

    def plan(self, write: Write) -> Plan:
        if write.how == "method" and not is_mutator(write.name, self):
            raise NotAWrite
        require_plain_attributes(self.value)
        if write.how in ("operator", "assign"):
            return self._refuse_syntax(write)
        if write.how == "function":
            raise Undecided("only running the function shows what it does to a variable")
        if self._index is not NO_INDEX and write.how == "method" and write.name != "assign":
            return Plan().add(
                "forbidden", f"a variable's slice has no `{write.name}`, only `assign`"
            )
        self._require_own_methods(write.name)

        structs = probe.structs(Memory())
        variable = variable_of(structs, self.value) if structs else None
        if structs is None or variable is None or variable.buffer is None:
            raise Undecided("the variable's buffer could not be read, so its count is unknown")
        plan = Plan(checked=False, bookkeeping=_BOOKKEEPING)
        self._check_operand(write, plan)
        is_sparse = self._index is not NO_INDEX or "scatter" in write.name
        if not (is_sparse and variable.copies_on_read):
            self._judge_copy(write, plan, structs, variable, variable.buffer)
        if plan.has("copies"):
            plan.data, plan.refilled = [self.value], [self.value]
        else:
            self._cover(plan, variable.buffer)
        self._remark(write, plan, variable, is_sparse)
        return plan

    def _require_own_methods(self, name: str) -> None:
        classes = [access.internal("ops.resource_variable_ops", each) for each in _PLAIN_CLASSES]
        base = next(cls for cls in classes if is_instance(self.value, cls))
        require_inherited(self.value, base, name, "__getitem__", "handle")
        mode = access.internal("framework.ops", "_dtype_conversion_mode")
        if getattr(mode, "name", "OFF") in ("SAFE", "ALL"):
            raise Undecided("with automatic type promotion, only running shows what is converted")

    def _refuse_syntax(self, write: Write) -> Plan:
        if write.is_whole_operator and write.name not in _REFUSED_OPERATORS:
            return Plan().add(
                "copies", "the name gets a new tensor, and the variable stays as it is"
            )
        text = "a tf.Variable is written through its assign methods, and refuses this form"
        return Plan(fix=_assigning(write)).add("forbidden", text)

    def _judge_copy(
        self, write: Write, plan: Plan, structs: Structs, variable: Variable, buffer: Buffer
    ) -> None:
        root = structs.root_of(buffer)
        if root is None:
            raise Undecided("the variable's buffer could not be read, so its count is unknown")
        size = format_bytes(root.nbytes) if root.nbytes else "its"
        replaces = write.name == "assign" and self._index is NO_INDEX
        outcome = "the variable gets a new buffer" if replaces else "TensorFlow copies it first"
        if buffer.owners > 1 or root.owners > 1:
            plan.contested.append(self.value)
            cause = "TensorFlow's cache of scalars or " if root.family == "scalar" else ""
            text = f"{outcome}, because the {size} buffer is also held by {cause}".rstrip()
            plan.reasons.append(Reason("copies", text, names_causes=True))
        elif variable.copies_on_read:
            plan.add(
                "copies",
                f"this variable has been read or written sparsely, and since then every dense "
                f"write makes a new {size} buffer",
            )
        elif replaces:
            return
        elif not root.owns_memory:
            plan.add("copies", f"{outcome}, because the {size} buffer is borrowed, as from NumPy")
        else:
            self._judge_reads(write, plan)

    def _judge_reads(self, write: Write, plan: Plan) -> None:
        """A read in the statement itself may still own the buffer when the write comes."""
        if write.calls_user_code:
            plan.add("unknown", "code in the statement may keep a read of the variable")
        reads = [each for each in write.inputs if self._is_same(each.target)]
        if any(each.operation == "" and each.target.extent() for each in reads):
            plan.add("copies", "TensorFlow copies it first, because the operand shares its buffer")
        elif any(each.operation not in _COMPUTING for each in reads):
            plan.add(
                "unknown", "the operand may share the variable's buffer, which would be copied"
            )
        elif (reads or self._index is not NO_INDEX) and _is_tape_recording():
            plan.add("unknown", "a tape is recording, and may keep the statement's read of it")

    def _is_same(self, other: Target) -> bool:
        # Keras' variables each wrap one of TensorFlow's.
        variable = stored_attributes(other.value).get("_value", other.value)
        return access.handle_of(variable) is access.handle_of(self.value)

    def _cover(self, plan: Plan, buffer: Buffer) -> None:
        """Whoever sees any of a variable sees all of it, so a scatter's indices do not matter."""
        if not buffer.nbytes:
            raise Undecided("the variable's elements have no fixed size")
        handle = access.handle_of(self.value)
        is_host = all(access.device_named(name) == "cpu" for name in access.started_devices())
        device = "cpu" if is_host else access.device_named(handle.device)
        layout = self._layout(buffer.data)
        if self._index is NO_INDEX or layout is None:
            layout = Layout(buffer.data, (buffer.nbytes,), (1,), 1)
            plan.cover(self.value, layout, NO_INDEX, device)
        else:
            plan.cover(self.value, layout, self._index, device)

    def _layout(self, address: int) -> Layout | None:
        shape, itemsize = self._shape(), bytes_of(self.dtype(), ())
        if shape is None:
            return None
        strides = tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Layout(address, shape, strides, itemsize)

    def _check_operand(self, write: Write, plan: Plan) -> None:
        """TensorFlow neither broadcasts nor casts here, except that a slice may take less."""
        layout = self._layout(0)
        selected = layout and layout.view(self._index)
        if write.how == "any":
            plan.checked = True
        if write.name not in DENSE_WRITES or selected is None or len(write.operands) != 1:
            return
        direct = [each.target for each in write.inputs if not each.operation]
        if len(direct) == 1 and isinstance(direct[0], _TensorTarget | VariableTarget):
            extent, dtype = direct[0].extent(), direct[0].dtype()
            if extent is None:
                return
            if dtype is not self.dtype():
                plan.refuse_operand(f"the operand is {dtype.name}, and not {self.dtype().name}")
            shape, plan.checked = extent.shape, True
        elif write.value is not None:
            shape = write.value.shape
        else:
            return
        if shape == selected.shape:
            return
        if self._index is NO_INDEX:
            plan.refuse_operand(f"the operand's shape is {shape}, and not {selected.shape}")
        else:
            plan.checked = False

    def _remark(self, write: Write, plan: Plan, variable: Variable, is_sparse: bool) -> None:
        if plan.has("forbidden"):
            return
        if is_sparse and not variable.copies_on_read:
            plan.notes.append(
                "After its first sparse write, every dense read or write of a variable copies it."
            )
        elif self._index is not NO_INDEX:
            plan.notes.append("Taking the slice reads the variable, which copies it for a moment.")
        elif write.name == "assign" and not plan.has("copies"):
            plan.notes.append(_ADOPTS)


def _assigning(write: Write) -> Callable[[Wording], str | None]:
    def fix(source: Wording) -> str | None:
        if write.how == "assign" and source.key:
            return f"{source.target}[{source.key}].assign({source.value})"
        if write.is_whole_operator:
            operand = source.statement.removeprefix(source.target).partition("= ")[2]
            sign = _REFUSED_OPERATORS[write.name]  # assign_add() would not broadcast
            return f"{source.target}.assign({source.target} {sign} ({operand}))"
        return None

    return fix


def _is_tape_recording() -> bool:
    return not access.internal("pywrap_tfe", "TFE_Py_TapeSetIsEmpty")()


RULES = WriteRules(target_for, is_mutator, defines)
