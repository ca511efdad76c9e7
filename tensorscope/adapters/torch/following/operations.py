"""See each of torch's operations in this thread, without changing what it does."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from tensorscope.adapters.base.operations import Followed, Follower
from tensorscope.adapters.base.stored import type_name
from tensorscope.adapters.base.strides import Layout
from tensorscope.adapters.torch.access import require_supported_version
from tensorscope.adapters.torch.following.chances import OPERATIONS, Chances
from tensorscope.adapters.torch.following.saves import Saves, storage_of
from tensorscope.adapters.torch.views import layout_of
from tensorscope.adapters.torch.writes.autograd import SAVE_RESULT
from tensorscope.adapters.torch.writes.tensor import names
from tensorscope.model.writes import Undecided

# An attribute may give an alias, but that is known by its storage when it is used.
_READ_NO_DATA = names(
    "__get__ __len__ size dim numel stride is_contiguous is_floating_point is_complex"
)
# After any of these, a tensor has users that no operation shows.
_LET_ESCAPE = names(
    "numpy __array__ __dlpack__ data_ptr storage untyped_storage register_hook retain_grad "
    "share_memory_ __set__"
)
_SAVE_OPERAND = names("mul div true_divide pow addcmul addcdiv")
_UNSEEN = "Not followed: other threads, compiled code, and writes through NumPy or native code."
_HOOKED = "What is saved under a checkpoint or other saved-tensor hooks was not checked."


def follow() -> Follower:
    require_supported_version()
    return _Follower()


class _Follower:
    def __init__(self) -> None:
        self._torch: Any = sys.modules["torch"]
        self._chances = Chances()
        self._saves = Saves(self._chances.note_use, self._chances.settle)
        self._failure: Exception | None = None
        self._has_graph = False
        self._mode = _mode_class()(self)
        self._mode.__enter__()

    def stop(self) -> Followed:
        native = self._torch._C
        count = native._len_torch_function_stack()
        modes = [native._pop_torch_function_stack() for _ in range(count)]
        for mode in reversed(modes):  # the cell may have left modes of its own
            if mode is not self._mode:
                native._push_on_torch_function_stack(mode)
        spoils = self._saves.conclude()
        if self._failure is not None:
            reason = type_name(type(self._failure))
            return Followed(spoils, (), [f"Following torch stopped early, with {reason}."])
        notes = [_UNSEEN] * self._has_graph + [_HOOKED] * self._saves.has_hooks
        return Followed(spoils, self._chances.conclude(), notes)

    def run(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", "")
        if name in _READ_NO_DATA or self._failure is not None:
            return function(*arguments, **keywords)
        tensors = self._tensors_in((*arguments, *keywords.values()))
        before = self._tolerating(self._before, name, tensors)
        result = function(*arguments, **keywords)
        if before is not None:
            self._tolerating(self._after, name, arguments, keywords, before, result)
        return result

    def _tolerating(self, step: Any, *arguments: object) -> Any:
        try:
            with self._torch._C.DisableTorchFunction():
                return step(*arguments)
        except Exception as error:
            self._failure = error.with_traceback(None)
            return None

    def _tensors_in(self, values: Iterable[Any]) -> list[Any]:
        found, tensor = [], self._torch.Tensor
        for value in values:
            if isinstance(value, tensor):
                found.append(value)
            elif isinstance(value, list | tuple) and value and not _are_numbers(value):
                found += self._tensors_in(value)
        return found

    def _before(self, name: str, tensors: list[Any]) -> list[tuple[Any, int, int | None]]:
        if name in ("backward", "grad"):
            self._chances.settle()
            for tensor in tensors:
                self._saves.read_from(tensor, is_result=False)
        facts = [(t, storage_of(t), None if t.is_inference() else t._version) for t in tensors]
        for _, storage, _ in facts:
            self._chances.note_use(storage)
        return facts

    def _after(
        self,
        name: str,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        before: list[tuple[Any, int, int | None]],
        result: Any,
    ) -> None:
        saves, chances = self._saves, self._chances
        written = [t for t, _, version in before if version is not None and t._version != version]
        # An operand that is a view of the target has a new version too.
        written = _one_for_each_storage(written, self._tensors_in([keywords.get("out")]))
        for tensor in written:
            index = arguments[1] if name == "__setitem__" else ()
            saves.note_write(tensor, partial(_written_layout, tensor, index))
        results, inputs = self._tensors_in([result]), {storage for _, storage, _ in before}
        for tensor in (*results, *written):
            if tensor.requires_grad and self._torch.is_grad_enabled():
                self._has_graph = True
                saves.read_from(tensor)
        for tensor in results:
            if (storage := storage_of(tensor)) and storage not in inputs:
                chances.note_new(tensor, storage)
        is_opaque = bool(written) and self._add_hidden_saves(name, written[0], before)
        if is_opaque or name in _LET_ESCAPE or self._saves_unseen():
            for storage in (*inputs, *map(storage_of, results)):
                chances.note_escape(storage)
        if name in OPERATIONS and not written and not keywords.get("inplace"):
            chances.consider(name, arguments, [storage for _, storage, _ in before], result, saves)

    def _saves_unseen(self) -> bool:
        """Within a custom function's forward(), and under saved-tensor hooks."""
        torch = self._torch
        is_custom = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        return is_custom or self._saves.has_hooks

    def _add_hidden_saves(self, name: str, target: Any, before: list[Any]) -> bool:
        """The node that records a write to a view does not show what it saves."""
        if not (target._is_view() and target.requires_grad and self._torch.is_grad_enabled()):
            return False
        operation, node = name.strip("_"), target._base.grad_fn
        operation = operation.removeprefix("i") if name.startswith("__i") else operation
        self._saves.read_from(target._base)
        saved = [target] if operation in SAVE_RESULT else []
        saved += [tensor for tensor, _, _ in before[1:] if operation in _SAVE_OPERAND]
        for tensor in saved if node is not None else ():
            self._saves.add(node, tensor, name=f"{operation}_")
        return True


def _are_numbers(values: Any) -> bool:
    """Of a long list of data, as `torch.tensor` is given, only the ends are looked at."""
    return len(values) > 64 and all(type(values[end]) in (int, float) for end in (0, -1))


def _one_for_each_storage(written: list[Any], outputs: list[Any]) -> list[Any]:
    first: dict[int, Any] = {}
    for tensor in (*outputs, *written) if written else ():
        first.setdefault(storage_of(tensor), tensor)
    return list(first.values())


def _written_layout(tensor: Any, index: object) -> Layout:
    layout = layout_of(tensor, 0)
    try:
        return layout.view(index) or layout
    except Undecided:
        return layout


@cache
def _mode_class() -> Any:
    torch = sys.modules["torch"]

    class Following(torch.overrides.TorchFunctionMode):  # type: ignore[misc, name-defined]
        def __init__(self, follower: _Follower) -> None:
            self.follower = follower

        def __torch_function__(
            self, function: Any, types: object, args: Any = (), kwargs: Any = None
        ) -> Any:
            if torch.compiler.is_compiling():
                return function(*args, **(kwargs or {}))
            return self.follower.run(function, args, kwargs or {})

    return Following
