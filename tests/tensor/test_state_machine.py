"""Every operation, in any order, against a model made of lists and integers.

Elements are one byte wide, so that the model of a view is just a matrix of positions.
"""

from __future__ import annotations

import gc
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, invariant, multiple, rule

from tensorscope import Buffer, Tensor, buffer_totals, record_history
from tensorscope.errors import OwnershipError, UsageError


@dataclass(eq=False)
class Memory:
    """The model of a Buffer."""

    real: Buffer
    cells: list[int]  # shared with the root
    owned: bool = True
    writable: bool = True
    root: Memory | None = None
    start: int = 0
    manual: int = 0


@dataclass(eq=False)
class View:
    """A matrix of positions in a memory's cells."""

    memory: Memory
    rows: list[list[int]]
    dtype: str = "uint8"

    @property
    def positions(self):
        return [position for row in self.rows for position in row]

    @property
    def shape(self):
        return (len(self.rows), len(self.rows[0]))

    @property
    def values(self):
        return [self.memory.cells[position] for position in self.positions]

    @property
    def contiguous(self):
        first = self.positions[0]
        return self.positions == list(range(first, first + len(self.positions)))

    def write(self, values):
        for position, value in zip(self.positions, values, strict=True):
            self.memory.cells[position] = value


@dataclass(eq=False)
class Handle:
    real: Tensor
    view: View | None = None  # an owner's
    lender: Handle | None = None  # a borrow's
    donated: bool = field(default=False, kw_only=True)

    @property
    def owner(self):
        owner = self.lender or self
        return owner if owner.view else None


def matrix(positions, columns):
    positions = list(positions)
    return [positions[start : start + columns] for start in range(0, len(positions), columns)]


def usable(*handles, action):
    """Whether all the handles have owners. If not, checks that the action is refused."""
    if all(handle.owner for handle in handles):
        return True
    with pytest.raises(OwnershipError):
        action()
    return False


shapes = st.sampled_from([(1, 2), (2, 1), (2, 2), (1, 4)])
dtypes = st.sampled_from(["uint8", "int8"])


class Primitives(RuleBasedStateMachine):
    handles = Bundle("handles")

    def __init__(self):
        super().__init__()
        self.memories, self.all_handles, self.exports = [], [], []
        self.recording = ExitStack()
        if buffer_totals().live_bytes:
            gc.collect()
        self.bytes_before = buffer_totals().live_bytes

    def count(self, memory):
        views = [handle.view for handle in self.all_handles if handle.view]
        views += [view for _, view in self.exports]
        slices = [other for other in self.memories if other.root is memory and self.count(other)]
        return memory.manual + len(slices) + sum(view.memory is memory for view in views)

    def is_sole_owner(self, handle):
        memory = handle.owner and handle.owner.view.memory
        return bool(
            memory and memory.owned and self.count(memory) == self.count(memory.root or memory) == 1
        )

    def is_eligible(self, handle, size, dtype):
        if not self.is_sole_owner(handle):
            return False
        view = handle.owner.view
        return (len(view.positions), view.dtype, view.contiguous) == (size, dtype, True)

    def track(self, *arguments, **options):
        self.all_handles.append(Handle(*arguments, **options))
        return self.all_handles[-1]

    def track_new(self, tensor, cells, dtype="uint8", **traits):
        self.memories.append(Memory(tensor.buffer, list(cells), **traits))
        rows = matrix(range(len(cells)), tensor.shape[1])
        return self.track(tensor, View(self.memories[-1], rows, dtype))

    def derive(self, handle, operate, rearrange):
        if not usable(handle, action=lambda: operate(handle.real)):
            return multiple()
        view = handle.owner.view
        return self.track(operate(handle.real), replace(view, rows=rearrange(view.rows)))

    @initialize(target=handles)
    def start(self):
        return multiple(self.zeros((2, 2), "uint8"), self.zeros((1, 4), "uint8"))

    @rule(target=handles, shape=shapes, dtype=dtypes)
    def zeros(self, shape, dtype):
        return self.track_new(Tensor.zeros(shape, dtype), [0] * (shape[0] * shape[1]), dtype)

    @rule(target=handles, data=st.binary(min_size=4, max_size=4), writable=st.booleans())
    def wrap(self, data, writable):
        tensor = Tensor.wrap(bytearray(data) if writable else data).reshape(2, 2)
        return self.track_new(tensor, data, owned=False, writable=writable)

    @rule(target=handles, handle=handles, offset=st.integers(0, 2))
    def slice_buffer(self, handle, offset):
        if not usable(handle, action=lambda: handle.real.buffer):
            return multiple()
        parent = handle.owner.view.memory
        if offset + 2 > parent.real.nbytes:
            with pytest.raises(UsageError):
                parent.real.slice(offset, 2)
            return multiple()
        part, start = parent.real.slice(offset, 2), parent.start + offset
        memory = replace(parent, real=part, root=parent.root or parent, start=start, manual=1)
        self.memories.append(memory)
        return self.track(Tensor.wrap(part)[None], View(memory, [[start, start + 1]]))

    @rule(target=handles, handle=handles)
    def share(self, handle):
        return self.derive(handle, Tensor.share, list)

    @rule(target=handles, handle=handles, key=st.sampled_from([np.s_[::-1], np.s_[-1:]]))
    def index(self, handle, key):
        return self.derive(handle, lambda t: t[:, key], lambda rows: [row[key] for row in rows])

    @rule(target=handles, handle=handles)
    def transpose(self, handle):
        return self.derive(
            handle, Tensor.transpose, lambda rows: list(map(list, zip(*rows, strict=True)))
        )

    @rule(target=handles, handle=handles)
    def reshape(self, handle):
        positions = handle.owner.view.positions if handle.owner else []
        if len(set(np.diff(positions))) > 1:
            with pytest.raises(UsageError, match="needs a copy"):
                handle.real.reshape(1, -1)
            return multiple()
        return self.derive(handle, lambda t: t.reshape(1, -1), lambda _: [positions])

    @rule(target=handles, handle=handles)
    def borrow(self, handle):
        if not usable(handle, action=handle.real.borrow):
            return multiple()
        return self.track(handle.real.borrow(), lender=handle.owner)

    @rule(target=handles, handle=handles)
    def donate(self, handle):
        if not handle.view:
            with pytest.raises(OwnershipError):
                handle.real.donate()
            return multiple()
        view, handle.view = handle.view, None
        return self.track(handle.real.donate(), view, donated=True)

    @rule(handle=handles, by_deleting=st.booleans())
    def release(self, handle, by_deleting):
        if by_deleting:
            handle.real = Tensor.__new__(Tensor)
        else:
            handle.real.release()
        handle.view = handle.lender = None

    @rule(handle=handles, by_dlpack=st.booleans())
    def export(self, handle, by_dlpack):
        if not usable(handle, action=lambda: np.asarray(handle.real)):
            return
        view = handle.owner.view
        if by_dlpack and min(handle.real.strides) > 0:
            consumer = np.asarray(Tensor.wrap(handle.real.__dlpack__(max_version=(1, 0))))
        else:
            consumer = np.asarray(handle.real)
        assert consumer.flags.writeable == view.memory.writable
        self.exports.append((consumer, view))

    @rule()
    def end_export(self):
        del self.exports[:1]

    @rule(choice=st.integers(0, 50), up=st.booleans())
    def count_by_hand(self, choice, up):
        if not self.memories:
            return
        memory = self.memories[choice % len(self.memories)]
        change = memory.real.incref if up else memory.real.decref
        if self.count(memory) if up else memory.manual:
            change()
            memory.manual += 1 if up else -1
        else:
            with pytest.raises(OwnershipError):
                change()

    @rule(sink=handles, source=handles)
    def copy(self, sink, source):
        if not usable(sink, source, action=lambda: sink.real.copy_from(source.real)):
            return
        view, values = sink.owner.view, source.owner.view.values
        if view.memory.writable and len(values) == len(view.positions):
            sink.real.copy_from(source.real)
            view.write(values)
        else:
            with pytest.raises(UsageError):
                sink.real.copy_from(source.real)

    @rule(handle=handles, value=st.integers(1, 100))
    def assign(self, handle, value):
        if handle.owner and handle.owner.view.memory.writable:
            handle.real[0, 0] = value
            handle.owner.view.memory.cells[handle.owner.view.rows[0][0]] = value
        else:
            with pytest.raises(UsageError if handle.owner else OwnershipError):
                handle.real[0, 0] = value

    @rule(handle=handles, source=handles, dtype=dtypes, shape=shapes)
    def bitcast(self, handle, source, dtype, shape):
        view = source.owner and source.owner.view
        if handle.owner and view and view.contiguous and len(view.positions) == np.prod(shape):
            handle.real.bitcast_from(source.real, dtype, shape)
            handle.owner.view = View(view.memory, matrix(view.positions, shape[1]), dtype)
        else:
            with pytest.raises((UsageError, OwnershipError)):
                handle.real.bitcast_from(source.real, dtype, shape)

    @rule(target=handles, inputs=st.lists(handles, max_size=3), shape=shapes, dtype=dtypes)
    def forward(self, inputs, shape, dtype):
        size = shape[0] * shape[1]
        eligible = [handle for handle in inputs if self.is_eligible(handle, size, dtype)]
        assert eligible == [each for each in inputs if not each.real.forward_blockers(shape, dtype)]
        output = Tensor.forward_or_allocate([handle.real for handle in inputs], shape, dtype)
        if eligible:
            view = eligible[0].owner.view
            return self.track(output, replace(view, rows=matrix(view.positions, shape[1])))
        output.copy_from(bytes(size))
        return self.track_new(output, [0] * size, dtype)

    @rule(target=handles, handle=handles, donating=st.booleans())
    def add_one(self, handle, donating):
        if donating and handle.view:
            handle = self.donate(handle)
        if not usable(handle, action=lambda: handle.real + 1):
            return multiple()
        view = handle.owner.view
        values = [(value + 1) % 256 for value in view.values]
        reused = handle.donated and self.is_eligible(handle, len(values), view.dtype)
        result = handle.real + 1
        if handle.donated:
            handle.view = None
        if not reused:
            return self.track_new(result, values, view.dtype)
        view.write(values)
        return self.track(result, view)

    @rule(on=st.booleans())
    def switch_history(self, on):
        if on:
            self.recording.enter_context(record_history())
        else:
            self.recording.close()

    @invariant()
    def counts_agree(self):
        borrowed = [h.owner.view.memory for h in self.all_handles if h.lender and h.owner]
        exported = [view.memory for _, view in self.exports]
        for memory in self.memories:
            counters = memory.real.counters
            assert counters.refcount == self.count(memory)
            assert counters.borrows == borrowed.count(memory)
            assert counters.exports == exported.count(memory)

    @invariant()
    def live_bytes_agree(self):
        roots = [memory for memory in self.memories if memory.owned and not memory.root]
        expected = sum(len(memory.cells) for memory in roots if self.count(memory))
        assert buffer_totals().live_bytes - self.bytes_before == expected

    @invariant()
    def contents_agree(self):
        for handle in self.all_handles:
            assert handle.real.refcount_is_one() == self.is_sole_owner(handle)
            if usable(handle, action=handle.real.share):
                view, real = handle.owner.view, handle.real
                assert real.buffer is view.memory.real
                assert (real.shape, real.dtype) == (view.shape, view.dtype)
                assert list(bytes(real)) == view.values
        for consumer, view in self.exports:
            assert list(consumer.tobytes()) == view.values

    def teardown(self):
        self.recording.close()
        self.exports.clear()
        for handle in self.all_handles:
            handle.real.release()
        for memory in self.memories:
            for _ in range(memory.manual):
                memory.real.decref()
        assert buffer_totals().live_bytes == self.bytes_before


TestPrimitives = Primitives.TestCase
TestPrimitives.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=300, stateful_step_count=50
)
