"""What a gradient tape keeps, which lies in C++ closures that the collector cannot see.

The tape has a hash table of operations, whose entries are linked in a list. Each points to its
backward function: a Python callable, or a closure with the operation's name, inputs and outputs.
Only code that holds the GIL changes any of this. What is not found here shows as held by `native`.
"""

from collections.abc import Iterator
from itertools import pairwise

from tensorscope.adapters.base.pointers import first_field, is_pointer
from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.base.stored import stored_attributes, type_name
from tensorscope.adapters.tensorflow.access import internal
from tensorscope.adapters.tensorflow.classes import Classes
from tensorscope.model.graph import HIDDEN, VIEW, Kind, Role

_TAPE_WORDS = 22
_ENTRY_WORDS = 16
_CLOSURE_WORDS = 6
_ENTRIES_CHECKED = 8
_MOST_ENTRIES = 1 << 26


class Tapes:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._heap, self._memory = scene, scene.heap, scene.memory
        self._classes = Classes(scene.memory)

    def read(self, node: int, tape: object) -> None:
        state = stored_attributes(tape)
        wrapper = state.get("_tape")
        is_open = type(wrapper) is internal("eager.tape", "Tape")
        native = getattr(wrapper, "_tape", None) if is_open else None
        if type_name(type(native)) != "Tape":
            return
        struct = first_field(native)
        if "GradientTape" not in self._classes.of(struct):
            return
        is_left_over = state.get("_persistent") is True and state.get("_recording") is False
        self._heap.describe(node, Kind("GradientTape", Role.TAPE if is_left_over else Role.OBJECT))

        for function in self._backward_functions(struct):
            self._hold_saved(node, function)
        watched = internal("pywrap_tfe", "TFE_Py_TapeWatchedVariables")(native)
        for position, variable in enumerate(map(self._heap.node, watched)):
            # As with a view's base, a write to the variable changes nothing that the tape gives.
            if self._heap.explain(variable):
                self._heap.link(node, variable, ".watched_variables()", HIDDEN | VIEW, position)

    def _backward_functions(self, struct: int) -> Iterator[int]:
        """Each of the tape's tables has its first entry and then its size."""
        for first, count in pairwise(self._memory.words(struct, _TAPE_WORDS)):
            if not is_pointer(first) or not 0 < count < _MOST_ENTRIES:
                continue
            checked = list(self._entries(first, min(count, _ENTRIES_CHECKED)))
            shared = set.intersection(*map(self._function_words, checked))
            if shared and len(entries := list(self._entries(first, count + 1))) == count:
                yield from (self._memory.word(entry, min(shared)) for entry in reversed(entries))
                return

    def _entries(self, entry: int, most: int) -> Iterator[int]:
        while entry and most:
            yield entry
            entry, most = self._memory.word(entry, 0), most - 1

    def _function_words(self, entry: int) -> set[int]:
        """A backward function comes after the three pointers of a vector."""
        words = self._memory.words(entry, _ENTRY_WORDS)
        return {
            index
            for index in range(3, _ENTRY_WORDS)
            if words[index - 3] <= words[index - 2] <= words[index - 1]
            and is_pointer(words[index])
            and self._owned_by(words[index])
        }

    def _owned_by(self, function: int) -> list[object]:
        memory = self._memory
        first = memory.word(function, 0)
        if callable(direct := memory.object_at(first)):
            return [direct]
        closure = memory.words(first, _CLOSURE_WORDS)
        is_named = is_pointer(closure[0]) and memory.word(closure[0], 1) == id(str)
        return list(map(memory.object_at, closure)) if is_named else []

    def _hold_saved(self, node: int, function: int) -> None:
        owned = self._owned_by(function)
        name = owned[0] if owned and type(owned[0]) is str else ""
        step = f".<saved by {name}>" if name.isidentifier() else ".<saved>"
        for value in owned:
            is_holder = type(value) is tuple or type(value) is list or callable(value)
            if is_holder and self._heap.explain(target := self._heap.node(value)):
                self._heap.link(node, target, step, HIDDEN)
