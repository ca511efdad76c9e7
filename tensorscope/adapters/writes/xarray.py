"""Writes to xarray's objects, which pass them on to the NumPy arrays that they wrap."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

from tensorscope.adapters.stored import is_instance
from tensorscope.adapters.writes.numpy import ArrayTarget
from tensorscope.adapters.writes.protocol import NotAWrite, Plan, Target, Write, require_inherited
from tensorscope.model.writes import DATA, NO_INDEX, Undecided


def target_for(value: Any) -> Target | None:
    xarray = sys.modules["xarray"]
    for base in (xarray.DataArray, xarray.Dataset, xarray.IndexVariable, xarray.Variable):
        if is_instance(value, base):
            require_inherited(value, base, "__getitem__", "__setitem__", "_inplace_binary_op")
            if base is xarray.Dataset:
                return _DatasetTarget(value)
            variable = value._variable if base is xarray.DataArray else value
            return _LabelledTarget(value, _array_of(variable), variable._dims)
    return None


def _array_of(variable: Any) -> ArrayTarget:
    if is_instance(variable, sys.modules["xarray"].IndexVariable):
        raise Undecided("the values of an index cannot be changed", "forbidden")
    if not is_instance(variable._data, sys.modules["numpy"].ndarray):
        raise Undecided("its data is lazy, or is not a NumPy array")
    return ArrayTarget.of(variable._data)


class _LabelledTarget(Target):
    def __init__(self, value: Any, array: Target, dims: tuple[str, ...], by: str = "") -> None:
        super().__init__(value)
        self._array, self._dims, self._by = array, dims, by

    def attribute(self, name: str) -> object:
        if name not in ("values", "data", "loc"):
            raise LookupError(name)
        return _LabelledTarget(self.value, self._array, self._dims, name)

    def item(self, index: object) -> object:
        view = self._array.item(self._positions(index))
        assert isinstance(view, Target)
        return _LabelledTarget(self.value, view, (), self._by)

    def _positions(self, index: object) -> object:
        if index is NO_INDEX or (self._by != "loc" and type(index) is not dict):
            return index
        if self._by == "loc" or not isinstance(index, dict) or not index.keys() <= set(self._dims):
            return DATA
        return tuple(index.get(dim, slice(None)) for dim in self._dims)

    def plan(self, write: Write) -> Plan:
        is_raw = self._by in ("values", "data")
        if write.how == "method" and not is_raw:
            raise NotAWrite
        if not is_raw and type(write.index) is str:
            raise NotAWrite  # it sets a coordinate
        plan = self._array.plan(replace(write, index=self._positions(write.index)))
        plan.copy = ".copy(deep=True)"
        return plan


class _DatasetTarget(Target):
    def attribute(self, name: str) -> object:
        if hasattr(type(self.value), name):
            raise LookupError(name)
        return self.item(name)

    def item(self, index: object) -> object:
        if type(index) is not str:
            raise LookupError(index)
        return self.value._variables[index]

    def plan(self, write: Write) -> Plan:
        if write.how == "method":
            raise NotAWrite
        variables, coordinates = self.value._variables, self.value._coord_names
        names = [name for name in variables if name not in coordinates]
        if type(write.index) is str:
            if write.how == "assign" or write.index not in variables:
                return Plan(changes_object=True).add("copies", "this replaces the variable's array")
            names = [write.index]
        index = NO_INDEX if write.index is NO_INDEX or type(write.index) is str else DATA
        plan = Plan(copy=".copy(deep=True)")
        for name in names:
            part = _array_of(variables[name]).plan(replace(write, index=index))
            plan.regions += part.regions
            plan.reasons += part.reasons
            plan.notes += part.notes
            plan.checked &= part.checked
        return plan
