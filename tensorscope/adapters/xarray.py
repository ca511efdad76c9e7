"""xarray. The walk finds its arrays without help, and writes are passed on to them."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tensorscope.adapters.base.heap import Describer, HeapAdapter
from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.stored import is_instance, type_name
from tensorscope.adapters.base.writes import (
    NotAWrite,
    Plan,
    Target,
    Write,
    WriteRules,
    require_inherited,
    require_plain_attributes,
)
from tensorscope.adapters.numpy.writes import ArrayTarget, is_ndarray
from tensorscope.model.graph import Kind, Role
from tensorscope.model.writes import DATA, NO_INDEX, Undecided


class XarrayAdapter(HeapAdapter):
    def describers(self) -> Mapping[type, Describer]:
        xarray = sys.modules["xarray"]
        return dict.fromkeys((xarray.Dataset, xarray.DataArray), _describe)


def _describe(labelled: object) -> Kind:
    return Kind(type_name(type(labelled)), Role.STORE, copy=".copy(deep=True)")


_COPY = ".copy(deep=True)"


def target_for(value: Any) -> Target | None:
    xarray = sys.modules["xarray"]
    for base in (xarray.DataArray, xarray.Dataset, xarray.IndexVariable, xarray.Variable):
        if is_instance(value, base):
            require_plain_attributes(value)
            require_inherited(value, base, "__getitem__", "__setitem__", "_inplace_binary_op")
            if base is xarray.Dataset:
                return _DatasetTarget(value)
            is_array = base is xarray.DataArray
            variable, coordinates = (value._variable, value._coords) if is_array else (value, {})
            return _LabelledTarget(value, _array_of(variable), variable._dims, coordinates)
    return None


def _array_of(variable: Any) -> ArrayTarget:
    if is_instance(variable, sys.modules["xarray"].IndexVariable):
        raise Undecided("the values of an index cannot be changed", "forbidden")
    if not is_ndarray(variable._data):
        raise Undecided("its data is lazy, or is not a NumPy array")
    return replace(ArrayTarget.of(variable._data), copy=_COPY, gives_scalars=False)


def _check_siblings(plan: Plan, siblings: Mapping[object, Any]) -> None:
    """The heap's search takes a written array for the target's own, under whichever name."""
    for name, variable in siblings.items():
        if any(variable._data is region.array for region in plan.regions):
            text = f"this write also changes {name!r}, which has the same array"
            plan.add_incurable("shared", text)  # a deep copy shares it again


@dataclass(eq=False, repr=False)
class _LabelledTarget(Target):
    value: Any
    array: Target
    dims: tuple[str, ...]
    coordinates: Mapping[object, Any]
    accessor: str = ""

    setters = dict.fromkeys(("values", "data"), "rebinds")

    def attribute(self, name: str) -> object:
        if name in ("values", "data") and isinstance(self.array, ArrayTarget):
            return replace(self, accessor=name, array=replace(self.array, gives_scalars=True))
        if name == "loc":
            return replace(self, accessor=name)
        if hasattr(type(self.value), name):
            raise LookupError(name)
        return self._coordinate(name)

    def item(self, index: object) -> object:
        if type(index) is str and not self.accessor:
            return self._coordinate(index)
        view = self.array.item(self._positions(index))
        if not isinstance(view, Target):
            raise LookupError(index)
        accessor = "" if self.accessor == "loc" else self.accessor
        return replace(self, array=view, dims=(), accessor=accessor)

    def _coordinate(self, name: str) -> Any:
        if not self.dims:  # it has been indexed, and so have its coordinates
            raise LookupError(name)
        return self.coordinates[name]

    def _positions(self, index: object) -> object:
        if index is NO_INDEX:
            return index
        if self.accessor == "loc":
            return DATA
        if not isinstance(index, dict):
            return index
        is_known = index.keys() <= set(self.dims)
        return tuple(index.get(dim, slice(None)) for dim in self.dims) if is_known else DATA

    def plan(self, write: Write) -> Plan:
        is_raw = self.accessor in ("values", "data")
        if write.how == "method" and not is_raw:
            raise NotAWrite
        if type(write.index) is str and not self.accessor:
            if write.how == "assign" or write.index not in self.coordinates:
                raise NotAWrite  # it sets a coordinate
            return _array_of(self.coordinates[write.index]).plan(replace(write, index=NO_INDEX))
        plan = self.array.plan(replace(write, index=self._positions(write.index)))
        _check_siblings(plan, self.coordinates)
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
        if write.is_whole_operator:
            text = "xarray computes a dataset's result in new arrays and swaps them in"
            return Plan(changes_object=True).add("copies", text)
        variables = self.value._variables
        if type(write.index) is not str:
            names = [name for name in variables if name not in self.value._coord_names]
            index = NO_INDEX if write.index is NO_INDEX else DATA
            return self._plan_variables(names, replace(write, index=index))
        if write.how == "assign" or write.index not in variables:
            return Plan(changes_object=True).add("copies", "this replaces the variable's array")
        return self._plan_variables([write.index], replace(write, index=NO_INDEX))

    def _plan_variables(self, names: Collection[object], write: Write) -> Plan:
        plan, others = Plan(copy=_COPY), dict(self.value._variables)
        for name in names:
            plan.include(_array_of(others.pop(name)).plan(write))
            _check_siblings(plan, others)
        return plan


LIBRARY = Library(
    "xarray", "xarray.core.dataset", heap=XarrayAdapter, writes=WriteRules(target_for)
)
