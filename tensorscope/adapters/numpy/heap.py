"""NumPy. The walk reads arrays itself, in native code; this covers the objects around them."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

from tensorscope._native.heap.ndarray import Arrays
from tensorscope.adapters.base.heap import Describer, HeapAdapter, Reader
from tensorscope.adapters.base.pointers import first_field
from tensorscope.adapters.base.stored import getter, imported, stored_attributes, type_name
from tensorscope.adapters.base.strides import describe_layout
from tensorscope.model.graph import HIDDEN, Kind, Role


def array_reader() -> tuple[Arrays, list[str]]:
    """The native reader, and a note if NumPy's arrays are not laid out as it expects."""
    ndarray = stored_attributes(imported("numpy")).get("ndarray")
    if ndarray is None or _has_known_layout(ndarray):
        return Arrays(ndarray), []
    return Arrays(None), ["This NumPy's arrays could not be read, so their buffers are missing."]


@functools.cache
def _has_known_layout(ndarray: Any) -> bool:
    owner = ndarray((2, 3))
    view = owner[1]
    fields = Arrays(ndarray).fields
    address = view.__array_interface__["data"][0]
    return fields(view) == (address, 1, id(owner), id(view.dtype), False) and fields(owner)[-1]


class NumpyAdapter(HeapAdapter):
    def readers(self) -> Mapping[type, Reader]:
        numpy = sys.modules["numpy"]
        return {
            numpy.flatiter: self._read_based,
            numpy.void: self._read_based,
            numpy.nditer: self._read_nditer,
            numpy.broadcast: self._read_broadcast,
            type(numpy.empty(0).flags): self._read_flags,
        }

    def describers(self) -> Mapping[type, Describer]:
        self._dtype_names: dict[int, str] = {}
        ndarray = sys.modules["numpy"].ndarray
        self._fields = [getter(ndarray, name) for name in ("dtype", "shape", "nbytes")]
        return {ndarray: self._describe}

    def _describe(self, array: object) -> Kind:
        dtype, shape, nbytes = (field(array) for field in self._fields)
        if id(dtype) not in self._dtype_names:
            self._dtype_names[id(dtype)] = "record" if dtype.names else str(dtype)
        detail = describe_layout(self._dtype_names[id(dtype)], shape)
        return Kind(type_name(type(array)), Role.ARRAY, detail, max(nbytes, 1), copy=".copy()")

    def _read_based(self, node: int, value: object) -> None:
        numpy = sys.modules["numpy"]
        base = getter(numpy.flatiter if type(value) is numpy.flatiter else numpy.void, "base")(
            value
        )
        if base is not None:
            self.scene.hold(node, base, ".base")

    def _read_nditer(self, node: int, iterator: Any) -> None:
        try:
            operands = iterator.operands
        except ValueError:  # it is closed
            return
        for position, operand in enumerate(operands):
            self.scene.hold(node, operand, ".operands", position)

    def _read_broadcast(self, node: int, broadcast: Any) -> None:
        for position, iterator in enumerate(broadcast.iters):
            self.scene.hold(node, iterator, ".iters", position)

    def _read_flags(self, node: int, flags: object) -> None:
        # The array is the first field. It is nowhere in the Python interface.
        address = first_field(flags)
        array = self.scene.memory.exporter_at(address, self.scene.memory.words(address, 3)[2])
        if array is not None:
            self.scene.heap.explain(array)
            self.scene.heap.link(node, array, ".<array>", HIDDEN)
