"""Writes to NumPy arrays, and to whatever else follows NumPy's rules."""

from __future__ import annotations

import math
import operator
import sys
import warnings
import weakref
from dataclasses import replace
from typing import Any

from tensorscope.adapters.layout import Layout
from tensorscope.adapters.stored import getter, imported, is_instance
from tensorscope.adapters.writes.protocol import (
    Exclusive,
    NotAWrite,
    Operand,
    Plan,
    Region,
    Target,
    Write,
    broadcasts,
    first_line,
    require_inherited,
    special_method,
)
from tensorscope.model.writes import NO_INDEX, Undecided

WHOLE_TARGET = "The index depends on data, so the write counts as one to every element."
_METHODS = frozenset(("fill", "sort", "partition", "put", "resize", "setfield", "byteswap"))
_FUNCTIONS = ("copyto", "put", "place", "putmask", "fill_diagonal", "put_along_axis")
_WRITEABLE, _OWNS_DATA = 0x400, 0x4


def target_for(value: Any) -> Target | None:
    return ArrayTarget.of(value) if is_instance(value, sys.modules["numpy"].ndarray) else None


def written_argument(owner: Any, name: str, function: Any) -> int | None:
    numpy, random = sys.modules["numpy"], imported("numpy.random")
    if type(function) is numpy.ufunc:
        return int(function.nin)
    if name == "at" and type(owner) is numpy.ufunc:
        return 0
    if name == "shuffle" and random is not None:
        return (
            0 if owner is random or type(owner) in (random.Generator, random.RandomState) else None
        )
    return 0 if any(function is getattr(numpy, known) for known in _FUNCTIONS) else None


def exclusive(array: Any) -> Exclusive | None:
    ndarray = sys.modules["numpy"].ndarray
    if type(array) is not ndarray or array.dtype.kind not in "biufc" or not array.flags.forc:
        return None
    # One reference to a base is the view's, and one the argument's.
    alone = array.base is None or (type(array.base) is ndarray and sys.getrefcount(array.base) == 2)
    owner = array if array.base is None else array.base
    if not (alone and owner.flags.owndata and array.flags.num & _WRITEABLE):
        return None
    return Exclusive(ndarray, array.dtype, array.shape, array.nbytes, may_read_itself=True)


def is_scalar(value: object) -> bool:
    numpy = imported("numpy")
    if numpy is not None and is_instance(value, numpy.generic):
        return type(value).__module__ == "numpy" and not is_instance(value, numpy.void)
    return any(type(value) is cls for cls in (int, float, bool, complex, str, bytes, type(None)))


class ArrayTarget(Target):
    def __init__(self, value: Any, layout: Layout, dtype: Any, writeable: bool) -> None:
        super().__init__(value)
        self.layout, self.dtype, self.writeable = layout, dtype, writeable

    @staticmethod
    def of(array: Any) -> ArrayTarget:
        def field(name: str) -> Any:
            return getter(sys.modules["numpy"].ndarray, name)(array)

        address, dtype = field("__array_interface__")["data"][0], field("dtype")
        layout = Layout(address, field("shape"), field("strides"), dtype.itemsize)
        # flags.writeable warns about the results of broadcast_arrays.
        return ArrayTarget(array, layout, dtype, bool(field("flags").num & _WRITEABLE))

    def viewing(self, layout: Layout, dtype: Any = None) -> ArrayTarget:
        return type(self)(
            self.value, layout, self.dtype if dtype is None else dtype, self.writeable
        )

    def attribute(self, name: str) -> object:
        self._require_plain(name)
        if name == "T":
            return self.viewing(self.layout.transposed())
        if name in ("real", "imag") and self.dtype.kind == "c":
            size = self.dtype.itemsize // 2
            address = self.layout.address + size * (name == "imag")
            part = replace(self.layout, address=address, itemsize=size)
            return self.viewing(part, sys.modules["numpy"].dtype(f"f{size}"))
        if name == "real":
            return self
        if name == "flat":
            return _Flat(self.value, self.layout, self.dtype, self.writeable)
        raise LookupError(name)

    def item(self, index: object) -> object:
        self._require_plain("__getitem__")
        if type(index) is str and index in (self.dtype.names or ()):
            dtype, offset = self.dtype.fields[index][:2]
            field = replace(
                self.layout, address=self.layout.address + offset, itemsize=dtype.itemsize
            )
            return (
                self.viewing(field, dtype)
                if dtype.subdtype is None
                else _Flat(self.value, field, dtype.base, self.writeable)
            )
        view = self.layout.view(index)
        if view is None:
            raise Undecided(
                "indexing with data gives a copy or a view, and only running shows which"
            )
        if not view.shape and self.dtype.kind == "O":
            raise Undecided(
                "this is an element of an object array: give it a name, and ask of that"
            )
        return self.viewing(view)

    def operand(self) -> Operand | None:
        if self.dtype.kind not in "biufcmM":
            return None
        return Operand(sys.modules["numpy"].ones(1, self.dtype), self.layout.shape, target=self)

    def _require_plain(self, *names: str) -> None:
        numpy = sys.modules["numpy"]
        if is_instance(self.value, numpy.ndarray) and type(self.value) is not numpy.memmap:
            require_inherited(self.value, numpy.ndarray, "__getattribute__", *names)

    def plan(self, write: Write) -> Plan:
        if write.how == "method" and not _mutates(write):
            raise NotAWrite
        self._require_plain(special_method(write), "__array_ufunc__", "__array_function__")
        if type(write.index) is str and write.index in (self.dtype.names or ()):
            field: Any = self.item(write.index)
            return field.plan(replace(write, index=NO_INDEX))  # type: ignore[no-any-return]
        if write.index is not NO_INDEX:
            self._require_plain("__getitem__", "__setitem__")

        pieces = self.layout.pieces(write.index)
        plan = Plan(copy=".copy()", notes=[WHOLE_TARGET] if pieces is None else [])
        for piece in [self.layout] if pieces is None else pieces:
            plan.regions.append(Region("cpu", piece.footprint(), self.value))
        if write.name == "resize":
            return self._resize(write, plan)
        if not self.writeable:
            plan.add("forbidden", "the array is read-only")
        if write.how == "operator" and self.dtype.hasobject:
            plan.add("unknown", "its elements are Python objects, whose own operators would run")
        view = self.layout.view(write.index)
        self._rehearse(write, None if view is None else view.shape, plan)
        return plan

    def _rehearse(self, write: Write, shape: tuple[int, ...] | None, plan: Plan) -> None:
        """Make the same write to one element of our own, to learn if NumPy accepts its types."""
        numpy = sys.modules["numpy"]
        is_ufunc = type(write.function) is numpy.ufunc
        if not (
            write.how in ("operator", "assign") or is_ufunc or write.name in ("fill", "copyto")
        ):
            return
        operands = [each for each in write.operands if each and _is_numpy(each.sample)]
        plan.checked = len(operands) == len(write.operands) and write.name != "matmul"
        if self.dtype.kind not in "biufcmM" or (is_ufunc and write.function.signature):
            plan.checked = False
            return
        element, samples = numpy.ones(1, self.dtype), [operand.sample for operand in operands]
        if not plan.checked:
            # True division gives floats, whatever the divisor is.
            samples = [1]
            if write.name != "truediv":
                return
        options = {key: write.keywords[key] for key in ("casting",) if key in write.keywords}
        try:
            with warnings.catch_warnings(action="ignore"), numpy.errstate(all="ignore"):
                if write.how == "operator":
                    getattr(operator, special_method(write))(element, *samples)
                elif is_ufunc:
                    write.function(*samples, out=element, **options)
                elif write.name == "copyto":
                    numpy.copyto(element, samples[0], **options)
                else:
                    element[...] = samples[0]
        except (TypeError, ValueError, OverflowError) as error:
            plan.refuse_operand(f"NumPy raises {first_line(error)}")
        assign = write.how == "assign" or write.name == "copyto"
        for operand in operands:
            if shape is not None and not broadcasts(operand.shape, shape, assign=assign):
                plan.refuse_operand(f"shape {operand.shape} cannot be broadcast to {shape}")

    def _resize(self, write: Write, plan: Plan) -> Plan:
        sizes: Any = write.arguments
        if len(sizes) == 1 and type(sizes[0]) in (tuple, list):
            sizes = tuple(sizes[0])
        known = all(type(size) is int for size in sizes)
        flags = getter(sys.modules["numpy"].ndarray, "flags")(self.value)
        if not flags.forc:
            return plan.add("forbidden", "only a contiguous array can be resized")
        if known and math.prod(sizes) == math.prod(self.layout.shape):
            return Plan(changes_object=True, copy=plan.copy)
        if not flags.num & _OWNS_DATA:
            return plan.add("forbidden", "the array does not own its memory")
        if write.keywords.get("refcheck", True) is not False:
            plan.needs_sole_reference = True
            if not write.to_local and not _resizes_stored_arrays():
                plan.add("forbidden", "this NumPy takes the call's own reference for another owner")
            if weakref.getweakrefcount(self.value):
                plan.add("forbidden", "NumPy does not resize an array that has a weak reference")
        return plan


class _Flat(ArrayTarget):
    """An index into this counts as the whole of it."""

    def item(self, index: object) -> object:
        raise LookupError(index)

    def plan(self, write: Write) -> Plan:
        operands = [each if each and not each.shape else None for each in write.operands]
        return super().plan(replace(write, index=NO_INDEX, operands=operands))


def _resizes_stored_arrays() -> bool:
    """On Python 3.14, NumPy resizes only an array that is a function's local."""
    stored = [sys.modules["numpy"].ones(1)]
    try:
        stored[0].resize(2)
    except ValueError:
        return False
    return True


def _mutates(write: Write) -> bool:
    if write.name == "byteswap":
        return write.keywords.get("inplace") is True or write.arguments == (True,)
    return write.name in _METHODS


def _is_numpy(sample: object) -> bool:
    return is_scalar(sample) or type(sample) is sys.modules["numpy"].ndarray
