"""What a write does to the blocks in which a table keeps its columns."""

import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensorscope.adapters.base.samples import is_scalar, rehearsal
from tensorscope.adapters.base.stored import is_instance
from tensorscope.adapters.base.writes import OBJECT_ELEMENTS, Operand, Plan, Write
from tensorscope.adapters.numpy.writes import ArrayTarget, is_ndarray
from tensorscope.adapters.pandas.fitting import check_category
from tensorscope.adapters.pandas.selection import ALL, is_pandas_2
from tensorscope.model.units import format_bytes
from tensorscope.model.writes import Reason, Undecided


def copies_on_write() -> bool:
    return not is_pandas_2() or sys.modules["pandas"].options.mode.copy_on_write is True


class Part(NamedTuple):
    """Some columns of one block. Each is a line of the block's array."""

    block: Any
    lines: list[int]

    @property
    def nbytes(self) -> int:
        values = self.block.values
        return int(values.nbytes * len(self.lines) // (len(values) if values.ndim == 2 else 1))


def parts_of(manager: Any, columns: Sequence[int]) -> Iterator[Part]:
    for block in manager.blocks:
        positions: Sequence[int] = [0]
        if len(manager.axes) == 2:
            indexer, everything = block.mgr_locs.indexer, range(len(manager.axes[0]))
            positions = everything[indexer] if isinstance(indexer, slice) else indexer.tolist()
        if lines := [line for line, position in enumerate(positions) if position in columns]:
            yield Part(block, lines)


def arrays_of(values: Any) -> list[Any] | None:
    """The NumPy arrays that a write to a block's values goes into. None if that is not known."""
    core = sys.modules["pandas.core.arrays"]
    if is_ndarray(values):
        return [values]
    if is_instance(values, core.BaseMaskedArray):
        return [values._data, values._mask]
    if is_instance(values, sys.modules["pandas._libs.arrays"].NDArrayBacked):
        return [values._ndarray]
    return [] if is_instance(values, core.ArrowExtensionArray) else None


def plan_part(part: Part, rows: object, write: Write, plan: Plan) -> None:
    block, size = part.block, format_bytes(part.nbytes)
    arrays, dtype = arrays_of(block.values), block.values.dtype
    if arrays is None:
        raise Undecided(f"columns of dtype {dtype} are not understood")
    sharers = [each for ref in block.refs.referenced_blocks if (each := ref()) is not None]
    copies_first = copies_on_write() and len(sharers) > 1
    if not arrays:
        plan.add("copies", f"a column of dtype {dtype} is rebuilt by any write ({size})")
        plan.refilled += [] if copies_first else [block.values]
        return
    if is_instance(dtype, sys.modules["pandas"].CategoricalDtype):
        check_category(dtype, write, plan)
    elif write.how in ("assign", "operator") and not _keeps_dtype(dtype, write, plan):
        return
    if copies_first:
        plan.causes += [each for each in sharers if each is not block]
        text = f"pandas copies {size} first, as it shares the block with"
        plan.reasons.append(Reason("copies", text, names_causes=True))
        return
    for array in arrays:
        target = ArrayTarget.of(array)
        if not target.writeable:
            plan.add("forbidden", "the column's array is read-only")
        if array.ndim == 1 or (len(part.lines) == len(array) and rows == ALL):
            plan.cover(array, target.layout, rows)
        else:
            for line in filter(None, map(target.layout.view, part.lines)):
                plan.cover(array, line, rows)


def sample_of(dtype: Any) -> Any:
    """A series of one number, or None for a dtype that has no numbers."""
    pandas = sys.modules["pandas"]
    return pandas.Series([1], dtype=dtype) if dtype.kind in "biufc" else None


def _missing_value(dtype: Any) -> Any:
    """A series of one missing time or string, or None for any other dtype."""
    pandas = sys.modules["pandas"]
    is_known = dtype.kind in "mM" or is_instance(dtype, pandas.StringDtype)
    return pandas.Series([None], dtype=dtype) if is_known else None


def data_of(parts: Sequence[Part]) -> list[Any]:
    return [each for part in parts for each in arrays_of(part.block.values) or [part.block.values]]


def usable_value(write: Write) -> Operand | None:
    value = write.value
    return value if value and (is_scalar(value.sample) or is_ndarray(value.sample)) else None


def _keeps_dtype(dtype: Any, write: Write, plan: Plan) -> bool:
    """False if the column cannot hold the value, so that pandas replaces it or raises."""
    if _holds_objects(dtype):
        if write.how == "operator":
            plan.add_incurable("unknown", OBJECT_ELEMENTS)
        return True
    element, value = sample_of(dtype), usable_value(write)
    if element is None and write.how == "assign" and value and value.is_exact:
        element = _missing_value(dtype)
    if element is None or value is None:
        plan.checked = False
        return True
    plan.checked &= not value.shape
    with rehearsal("pandas", plan):
        if write.how == "assign" and value.is_exact:
            element.iloc[0] = value.sample
        elif dtype.kind in "biu":
            # For an assignment, a product has the dtype that holds both.
            operation = getattr(operator, write.name or "mul")
            if operation(element, value.sample).dtype.kind in "fc":
                text = f"only the values show if they fit in a column of {dtype}"
                plan.add_incurable("unknown", text)
    if element.dtype != dtype:
        plan.add("copies", f"the value turns the column from {dtype} into {element.dtype}")
    return bool(element.dtype == dtype)


def _holds_objects(dtype: Any) -> bool:
    return is_instance(dtype, sys.modules["numpy"].dtype) and dtype.kind == "O"


def holds_objects(parts: Sequence[Part]) -> bool:
    return any(_holds_objects(part.block.values.dtype) for part in parts)
