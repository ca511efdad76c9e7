"""The operations whose operand was never needed again, so that they could have overwritten it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from tensorscope._native.heap.interpreter import frame_locals
from tensorscope.adapters.base.operations import Chance, Spot
from tensorscope.adapters.torch.following.saves import Saves, storage_of
from tensorscope.adapters.torch.following.spots import calling_frame, spot_of
from tensorscope.adapters.torch.structs import is_plain_allocation
from tensorscope.adapters.torch.writes.layers import is_layer, named_layers
from tensorscope.adapters.torch.writes.tensor import names

LEAST_BYTES = 4096
# In place, each of these runs the same kernel and the same formula for its gradient.
_COMMUTING = names("add mul")
_BY_KEYWORD = names("silu hardswish hardsigmoid mish relu6 hardtanh")
OPERATIONS = (
    _COMMUTING
    | _BY_KEYWORD
    | names("sub div neg relu sigmoid tanh exp sqrt rsqrt clamp masked_fill")
)
_WRAPPERS = ("torch.overrides", "torch.nn.functional", "torch._tensor", "torch.utils._device")
_SWEEP_AT = 512
_Call = tuple[int, int]  # the identities of a frame and of its code


@dataclass(slots=True)
class _Tally:
    """All the runs of one operation."""

    operation: str
    has_scalar: bool
    arity: int
    operands: set[int] = field(default_factory=lambda: {0, 1})
    runs: int = 0
    nbytes: int = 0
    layers: set[Any] = field(default_factory=set)


class Chances:
    def __init__(self) -> None:
        self._torch: Any = sys.modules["torch"]
        self._tallies: dict[tuple[Spot, str | None], _Tally] = {}
        # By storage: the calls within which it was made, unless it may have users that we miss.
        self._made_in: dict[int, list[_Call]] = {}
        # By storage: a weak reference, which keeps its identity unique, and what counts on it.
        self._spent: dict[int, tuple[Any, _Tally, int]] = {}
        self._paths: dict[tuple[Any, Any], str | None] = {}

    def note_new(self, tensor: Any, storage: int) -> None:
        self._made_in.pop(storage, None)
        if tensor.nbytes >= LEAST_BYTES:
            calls, frame = [], sys._getframe(1).f_back
            while frame is not None:
                calls.append((id(frame), id(frame.f_code)))
                frame = frame.f_back
            self._made_in[storage] = calls

    def note_use(self, storage: int) -> None:
        if storage in self._spent:
            _, tally, position = self._spent.pop(storage)
            tally.operands.discard(position)

    def note_escape(self, storage: int) -> None:
        self._made_in.pop(storage, None)

    def settle(self) -> None:
        """What is still alive may be read by a hook in backward(), or after the cell."""
        for storage, (reference, _, _) in list(self._spent.items()):
            if not reference.expired():
                self.note_use(storage)
        self._spent.clear()

    def consider(
        self, name: str, arguments: Sequence[Any], storages: list[int], result: Any, saves: Saves
    ) -> None:
        """`storages` are those of every tensor that the operation was given."""
        frame = calling_frame()
        layer, callee = _layers_within(frame)
        path = None if layer is None else self._path_to(layer, callee)
        has_scalar = not all(isinstance(each, self._torch.Tensor) for each in arguments[:2])
        tally = _Tally(name, has_scalar, len(arguments))
        first = self._tallies.setdefault((spot_of(frame), path), tally)
        is_same = (first.operation, first.has_scalar) == (name, tally.has_scalar)
        # Otherwise the operation is a part of one of torch's functions, which nobody can rewrite.
        is_callers = callee is None if layer is None else path is not None
        first.runs += 1
        first.layers |= {layer} - {None}
        first.operands &= {0, 1} if name in _COMMUTING and not tally.has_scalar else {0}
        if not (is_same and is_callers and type(result) is self._torch.Tensor):
            first.operands.clear()
            return
        first.nbytes += result.nbytes if storage_of(result) else 0
        for position in list(first.operands):
            operand = arguments[position] if position < len(arguments) else None
            storage = storage_of(operand) if type(operand) is self._torch.Tensor else 0
            # Overwriting a function's own argument would surprise its other callers.
            is_local = (id(frame), id(frame.f_code)) in self._made_in.get(storage, ())
            is_free = is_local and storages.count(storage) == 1 and not saves.is_saved(storage)
            if is_free and self._can_take(operand, storage, result):
                self._spend(operand, storage, first, position)
            else:
                first.operands.discard(position)

    def _can_take(self, operand: Any, storage: int, result: Any) -> bool:
        facts = [
            (each.dtype, each.shape, each.stride(), each.device, each.is_inference())
            for each in (operand, result)
        ]
        if operand.requires_grad and (operand.is_leaf or not result.requires_grad):
            return False
        # To record a write to a view, autograd copies the whole gradient, so nothing is saved.
        if operand._is_view() and result.requires_grad:
            return False
        is_whole = operand.untyped_storage().nbytes() == result.nbytes
        is_lazy = operand.is_conj() or operand.is_neg()
        return facts[0] == facts[1] and is_whole and not is_lazy and is_plain_allocation(storage)

    def _spend(self, operand: Any, storage: int, tally: _Tally, position: int) -> None:
        if len(self._spent) % _SWEEP_AT == _SWEEP_AT - 1:
            self._spent = {key: each for key, each in self._spent.items() if not each[0].expired()}
        weak = self._torch.multiprocessing.reductions.StorageWeakRef
        self._spent[storage] = weak(operand.untyped_storage()), tally, position

    def _path_to(self, layer: Any, callee: Any) -> str | None:
        if (layer, callee) not in self._paths:
            paths = (prefix for prefix, each in named_layers(callee) if each is layer)
            path = next(paths, None)
            steps = (f"[{s}]" if s.isdigit() else f".{s}" for s in (path or "").split(".")[:-1])
            self._paths[layer, callee] = None if path is None else "".join(steps)
        return self._paths[layer, callee]

    def conclude(self) -> list[Chance]:
        self.settle()
        # A layer's setting holds wherever it is called.
        refused = {each for t in self._tallies.values() if not t.operands for each in t.layers}
        return [
            Chance(
                spot,
                tally.operation,
                frozenset(tally.operands),
                tally.has_scalar,
                tally.arity,
                tally.runs,
                tally.nbytes,
                path,
                tally.operation in _BY_KEYWORD,
            )
            for (spot, path), tally in self._tallies.items()
            if tally.operands and refused.isdisjoint(tally.layers)
        ]


def _layers_within(caller: FrameType) -> tuple[Any, Any]:
    """The layer with an `inplace` setting that makes the call, and the one that the caller calls.

    Where the first is None, the second is not None if any of torch's other code lies in between.
    """
    frames, frame = [], sys._getframe(1)
    while frame is not caller and frame.f_back is not None:
        if frame.f_globals["__name__"].startswith("torch."):
            frames.append(frame)
        frame = frame.f_back
    frames = [each for each in frames if each.f_globals["__name__"] not in _WRAPPERS]
    if not frames:
        return None, None
    layer, callee = (frame_locals(each).get("self") for each in (frames[0], frames[-1]))
    is_activation = frames[0].f_globals["__name__"] == "torch.nn.modules.activation"
    if is_activation and is_layer(callee) and vars(layer).get("inplace") is False:
        return layer, callee
    return None, frames[-1].f_code
