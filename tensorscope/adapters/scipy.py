"""Writes to SciPy's sparse arrays, which keep their values in NumPy arrays."""

import sys
from typing import Any

from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.stored import is_instance, stored_attributes
from tensorscope.adapters.base.writes import NotAWrite, Plan, Target, Write, WriteRules
from tensorscope.adapters.numpy.writes import ArrayTarget
from tensorscope.model.writes import NO_INDEX, Undecided

_RESTRUCTURING = ("sort_indices", "sum_duplicates", "eliminate_zeros", "setdiag", "prune", "resize")


def target_for(value: Any) -> Target | None:
    base = sys.modules["scipy.sparse._base"]._spbase
    return _SparseTarget(value) if is_instance(value, base) else None


class _SparseTarget(Target):
    outranks_numpy = True

    def plan(self, write: Write) -> Plan:
        if write.how == "method" and write.name not in _RESTRUCTURING:
            raise NotAWrite
        state = stored_attributes(self.value)
        # Of the formats that have `data`, only LIL, which has `rows`, keeps lists in it.
        is_scalable = write.is_whole_operator and "data" in state and "rows" not in state
        if "indptr" not in state and not is_scalable:
            raise Undecided("this write is understood only for the compressed sparse formats")
        if not type(self.value).__module__.startswith("scipy."):
            raise Undecided("a subclass of a sparse array could do anything")
        if write.is_whole_operator:
            return _plan_operator(write, state["data"])

        is_stored = write.index is NO_INDEX or self._is_stored(write.index)
        if is_stored is False:
            return Plan(changes_object=True).add("copies", "a new entry rebuilds the arrays")
        plan = Plan(copy=".copy()")
        for name in ("data", "indices", "indptr") if write.how == "method" else ("data",):
            plan.include(ArrayTarget.of(state[name]).plan(Write("any")))
        if is_stored is None:
            plan.add("unknown", "SciPy writes in place only if every one of the entries is stored")
        return plan

    def _is_stored(self, index: Any) -> bool | None:
        """This reads the positions of one row or column, and no values."""
        array = self.value
        is_entry = type(index) is tuple and [type(each) for each in index] == [int, int]
        if not is_entry or array.format not in ("csr", "csc") or array.ndim != 2:
            return None
        try:
            row, column = (range(size)[each] for size, each in zip(array.shape, index, strict=True))
        except IndexError:
            raise Undecided("the index is out of bounds", "forbidden") from None
        major, minor = (row, column) if array.format == "csr" else (column, row)
        return minor in array.indices[array.indptr[major] : array.indptr[major + 1]]


def _plan_operator(write: Write, data: Any) -> Plan:
    value = write.value
    if write.name in ("mul", "truediv"):
        if value is None:
            raise Undecided("SciPy scales in place only by a scalar, and this may not be one")
        if not value.shape:
            return ArrayTarget.of(data).plan(write)
    if write.name in ("add", "sub") and value is not None and value.is_exact and value.sample != 0:
        return Plan().add("forbidden", "SciPy does not add a scalar to a sparse array")
    return Plan().add("copies", "SciPy builds a new array, and the name gets that")


LIBRARY = Library(
    "SciPy",
    "scipy.sparse._base",
    writes=WriteRules(target_for, is_mutator=lambda name, owner: name in _RESTRUCTURING),
)
