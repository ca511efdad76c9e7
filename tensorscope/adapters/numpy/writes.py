"""Writes to NumPy arrays, and to whatever else follows NumPy's rules."""

from __future__ import annotations

import math
import operator
import sys
import weakref
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from tensorscope.adapters.base.masks import check_masks
from tensorscope.adapters.base.samples import check_shape, is_scalar, rehearsal
from tensorscope.adapters.base.stored import getter, imported, is_instance
from tensorscope.adapters.base.strides import (
    Layout,
    is_contiguous,
    permuted,
    reshaped,
    squeezed,
    swapped,
)
from tensorscope.adapters.base.writes import (
    OBJECT_ELEMENTS,
    Copy,
    NotAWrite,
    Operand,
    Plan,
    Target,
    Write,
    picked_by_data,
    require_inherited,
)
from tensorscope.model.writes import DATA, NO_INDEX, Undecided

MUTATORS = frozenset(("fill", "sort", "partition", "put", "resize", "setfield", "byteswap"))
WRITEABLE, _OWNS_DATA = 0x400, 0x4
_LEAST_AXES = {"shuffle": 1, "sort": 1, "partition": 1, "at": 1, "fill_diagonal": 2}
_SAMPLED_KINDS = "biufcmM"


def is_ndarray(value: object) -> bool:
    return is_instance(value, sys.modules["numpy"].ndarray)


def is_ufunc(function: object) -> bool:
    numpy = imported("numpy")
    return numpy is not None and type(function) is numpy.ufunc


def is_library_ufunc(function: Any) -> bool:
    """Any other, such as one from `frompyfunc` or Numba, may call the user's code."""
    modules = filter(None, map(imported, ("numpy", "scipy.special")))
    return is_ufunc(function) and any(vars(m).get(function.__name__) is function for m in modules)


def _field(array: Any, name: str) -> Any:
    return getter(sys.modules["numpy"].ndarray, name)(array)


@dataclass(eq=False, repr=False)
class ArrayTarget(Target):
    value: Any
    layout: Layout
    dtype: Any
    writeable: bool
    copy: str = ".copy()"
    bookkeeping: tuple[str, ...] = ("_mmap",)  # each view of a memmap has this
    is_view: bool = False  # it is not `value` itself, but was indexed or transposed from it
    is_opaque: bool = False  # an index into it counts as the whole of it
    gives_scalars: bool = True  # indexing one element gives a copy of it, and not a view
    is_element: bool = False  # it is such a copy

    setters = dict.fromkeys(("real", "imag", "flat"), "writes")
    is_ndarray: ClassVar[bool] = True  # and not another library's array that follows its rules

    @staticmethod
    def of(array: Any) -> ArrayTarget:
        address, dtype = _field(array, "__array_interface__")["data"][0], _field(array, "dtype")
        layout = Layout(address, _field(array, "shape"), _field(array, "strides"), dtype.itemsize)
        # flags.writeable warns about the results of broadcast_arrays.
        return ArrayTarget(array, layout, dtype, bool(_field(array, "flags").num & WRITEABLE))

    def viewing(self, layout: Layout, **changes: Any) -> ArrayTarget:
        return replace(self, layout=layout, is_view=True, **changes)

    def _part(self, dtype: Any, offset: int) -> ArrayTarget:
        """A field of each element."""
        layout = replace(self.layout, address=self.layout.address + offset, itemsize=dtype.itemsize)
        return self.viewing(layout, dtype=dtype.base, is_opaque=dtype.subdtype is not None)

    def attribute(self, name: str) -> object:
        self._require_plain(name)
        if name == "T" and not self.is_opaque:
            return self.viewing(self.layout.transposed())
        if name == "mT" and not self.is_opaque and hasattr(sys.modules["numpy"].ndarray, name):
            return self.viewing(swapped(self.layout, (-2, -1)))
        if name in ("real", "imag") and self.dtype.kind == "c":
            size = self.dtype.itemsize // 2
            return self._part(sys.modules["numpy"].dtype(f"f{size}"), size * (name == "imag"))
        if name == "real":
            return self
        if name == "flat":
            return self.viewing(self.layout, is_opaque=True)
        raise LookupError(name)

    def call(self, name: str, arguments: tuple[object, ...]) -> Target:
        self._require_plain(name, "__array_finalize__")
        # A copy of an object array still refers to the same objects.
        if self.is_opaque or self.is_element or self.dtype.hasobject:
            raise LookupError(name)
        match name, arguments:
            case "reshape", _:
                return self.viewing(reshaped(self.layout, arguments))
            case "ravel", () if is_contiguous(self.layout):
                return self.viewing(reshaped(self.layout, (-1,)))
            case "ravel" | "flatten", ():
                return Copy(
                    self, f"`{name}()` gives a copy here, so the write is lost: use `.flat`"
                )
            case "swapaxes", _:
                return self.viewing(swapped(self.layout, arguments))
            case "transpose", ():
                return self.viewing(self.layout.transposed())
            case "transpose", _:
                return self.viewing(permuted(self.layout, arguments))
            case "squeeze", ():
                return self.viewing(squeezed(self.layout))
            case "view", ():
                return self.viewing(self.layout)
        raise LookupError(name)

    def item(self, index: object) -> object:
        self._require_plain("__getitem__")
        if self.is_opaque:
            raise LookupError(index)
        if self._is_field(index):
            return self._part(*self.dtype.fields[index][:2])
        view = self.layout.view(index)
        if self.dtype.hasobject and (view is None or self._picks_element(index)):
            if not self.stores_object_at(index):
                raise Undecided("this may be an element of an object array: give it a name first")
            return sys.modules["numpy"].ndarray.__getitem__(self.value, index)
        if view is None:
            return picked_by_data(self, index)
        # A record's scalar is a view, unlike the others.
        return self.viewing(view, is_element=self._picks_element(index) and not self.dtype.names)

    def stores_object_at(self, index: object) -> bool:
        return self.dtype.kind == "O" and not self.is_view and self._picks_element(index)

    def _is_field(self, index: object) -> bool:
        return type(index) is str and index in (self.dtype.names or ())

    def _picks_element(self, index: object) -> bool:
        parts = index if type(index) is tuple else (index,)
        is_full = len(parts) == len(self.layout.shape)
        return self.gives_scalars and is_full and all(type(part) is int for part in parts)

    def shape(self) -> tuple[int, ...] | None:
        self._require_plain("shape", "ndim", "size", "__len__")
        return None if self.is_opaque or self.is_element else self.layout.shape

    def permutation(self) -> str | None:
        gives_views = len(self.layout.shape) > 1 or self.dtype.names or not self.gives_scalars
        return "numpy.random.permutation" if gives_views and not self.is_opaque else None

    def is_mask(self) -> bool:
        return bool(self.dtype.kind == "b")

    def operand(self) -> Operand | None:
        if self.dtype.kind not in _SAMPLED_KINDS or self.is_opaque:
            return None
        # NumPy 1 casts what has no axes more freely.
        sample = sys.modules["numpy"].ones(1 if self.layout.shape else (), self.dtype)
        return Operand(sample, self.layout.shape, target=self)

    def _require_plain(self, *names: str) -> None:
        numpy = sys.modules["numpy"]
        if is_ndarray(self.value) and type(self.value) is not numpy.memmap:
            require_inherited(self.value, numpy.ndarray, "__getattribute__", *names)

    def plan(self, write: Write) -> Plan:
        if write.how == "method" and not _mutates(write):
            raise NotAWrite
        self._require_plain(write.method, "__array_ufunc__", "__array_function__")
        if self.is_element:
            return self._plan_for_scalar(write)
        if self._is_field(write.index):
            field = self._part(*self.dtype.fields[write.index][:2])
            return field.plan(replace(write, index=NO_INDEX))
        if write.index is not NO_INDEX:
            self._require_plain("__getitem__", "__setitem__")
        if self.is_opaque:
            scalars = [each if each and not each.shape else None for each in write.operands]
            write = replace(write, index=NO_INDEX, operands=scalars, value_extent=None)
        _check_index(write.index)

        plan = Plan(copy=self.copy, bookkeeping=self.bookkeeping)
        plan.cover(self.value, self.layout, write.index)
        if write.name == "resize":
            return self._resize(write, plan)
        if not self.writeable:
            plan.add("forbidden", "the array is read-only")
        if write.how == "operator" and self.dtype.hasobject:
            plan.add_incurable("unknown", OBJECT_ELEMENTS)
        if write.how == "operator" and any(
            each.target.outranks_numpy for each in write.inputs if not each.operation
        ):
            plan.add_incurable("unknown", "NumPy leaves this operator to the other library's array")
        if any(operand and operand.requires_grad for operand in write.operands):
            plan.add_incurable("unknown", "torch may refuse NumPy a tensor that requires grad")
        if len(self.layout.shape) < (least := _LEAST_AXES.get(write.name, 0)):
            plan.refuse_operand(f"`{write.name}` needs an array with {least} or more axes")
        self._check_positions(write)
        check_masks(write, self.layout.shape, plan)
        self._rehearse(write, plan)
        self._check_list(write, plan)
        return plan

    def _check_positions(self, write: Write) -> None:
        """Raises Undecided if `at` or `put` is given one that is out of bounds."""
        positions = write.arguments[write.how == "function" :][:1]
        if write.name == "at" and positions and self.layout.shape:
            self.layout.pieces(positions[0])
        elif write.name == "put" and positions and len(write.operands) == 2 and not write.keywords:
            Layout(0, (math.prod(self.layout.shape),), (1,), 1).pieces(positions[0])

    def _check_list(self, write: Write, plan: Plan) -> None:
        extent, is_numeric = write.value_extent, self.dtype.kind in _SAMPLED_KINDS
        if extent and extent.is_list and is_numeric and write.name != "matmul":
            shape = self._shape_at(write.index)
            check_shape(Operand(None, extent.shape), shape, plan, assign=write.how == "assign")

    def _shape_at(self, index: object) -> tuple[int, ...] | None:
        if type(index) is list and all(type(each) is int for each in index):
            return (len(index), *self.layout.shape[1:])
        view = self.layout.view(index)
        return None if view is None else view.shape

    def _plan_for_scalar(self, write: Write) -> Plan:
        if write.how != "method":
            raise Undecided("indexing gives a scalar here, which cannot be written to", "forbidden")
        reason = "indexing gives a scalar here, which is a copy, so the write is lost"
        return Copy(replace(self, is_element=False), reason).plan(write)

    def _rehearse(self, write: Write, plan: Plan) -> None:
        numpy, function = sys.modules["numpy"], write.function
        is_assignment = write.how == "assign" or write.name in ("fill", "copyto")
        if not (write.how == "operator" or is_assignment or is_ufunc(function)):
            return
        operands = [each for each in write.operands if each and _is_numpy(each.sample)]
        if (
            self.dtype.kind not in _SAMPLED_KINDS
            or write.name == "matmul"
            or (is_ufunc(function) and (function.signature or function.nout > 1))
        ):
            plan.checked = False
            return
        if is_ufunc(function) and not is_library_ufunc(function):
            plan.checked = False
            gives_objects = all(loop.endswith("O") for loop in function.types)
            if gives_objects and write.keywords.get("casting") not in ("unsafe", DATA):
                plan.refuse_operand(f"the function gives objects, and the array is {self.dtype}")
            return
        plan.checked = len(operands) == len(write.operands) > 0
        if not plan.checked and write.name != "truediv":
            return
        # True division gives floats, whatever the divisor is.
        samples = [operand.sample for operand in operands] if plan.checked else [1]
        options = {key: write.keywords[key] for key in ("casting",) if key in write.keywords}
        element = numpy.ones(1, self.dtype)
        with rehearsal("NumPy", plan):
            if write.how == "operator" and self._picks_element(write.index):
                # The scalar computes out of place, and assignment then casts without complaint.
                element[...] = getattr(operator, write.name)(element[0], *samples)
            elif write.how == "operator":
                getattr(operator, write.method)(element, *samples)
            elif write.name == "copyto":
                numpy.copyto(element, samples[0], **options)
            elif is_assignment:
                element[...] = samples[0]
            elif write.keywords.keys().isdisjoint(("dtype", "signature")):
                function(*samples, out=element, **options)
            else:
                plan.checked = False
        for operand in operands:
            check_shape(operand, self._shape_at(write.index), plan, assign=is_assignment)

    def _resize(self, write: Write, plan: Plan) -> Plan:
        if not is_ndarray(self.value):
            raise Undecided("only running shows if another library's array can be resized")
        sizes: Any = write.arguments
        if len(sizes) == 1 and type(sizes[0]) in (tuple, list):
            sizes = tuple(sizes[0])
        flags = _field(self.value, "flags")
        if not flags.forc:
            return plan.add("forbidden", "only a contiguous array can be resized")
        is_known = all(type(size) is int for size in sizes)
        if is_known and math.prod(sizes) == math.prod(self.layout.shape):
            return Plan(changes_object=True, copy=plan.copy)
        if self.is_view:
            return Plan().add("forbidden", "a view does not own its memory")
        if not flags.num & _OWNS_DATA:
            return plan.add("forbidden", "the array does not own its memory")
        if write.keywords.get("refcheck", True) is not False:
            plan.needs_sole_reference = True
            if not write.to_plain_local and not _resizes_stored_arrays():
                plan.add("forbidden", "this NumPy takes the call's own reference for another owner")
            if weakref.getweakrefcount(self.value):
                plan.add("forbidden", "NumPy does not resize an array that has a weak reference")
        return plan


def _check_index(index: object) -> None:
    for part in index if type(index) is tuple else (index,):
        if type(part) in (float, str):
            raise Undecided(f"{part!r} is not an index into this array", "forbidden")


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
    return write.name in MUTATORS


def _is_numpy(sample: object) -> bool:
    return is_scalar(sample) or type(sample) is sys.modules["numpy"].ndarray
