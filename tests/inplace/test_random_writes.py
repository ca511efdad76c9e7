"""Ask about a write through a random chain of views, then really write, and compare."""

import collections
import random
import re

import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from inplace.really import gradients

import tensorscope as ts
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.writes.verdict import judge
from tensorscope.capture.heap import capture_with
from tensorscope.capture.scope import Scope
from tensorscope.capture.writes.aliases import _WriteFacts
from tensorscope.capture.writes.statement import understand

torch = pytest.importorskip("torch")

ARRAY_STEPS = [
    "{}[1:]",
    "{}[:2]",
    "{}[::2]",
    "{}[1::2]",
    "{}[::-1]",
    "{}[...,1:]",
    "{}[...,::2]",
    "{}[...,0]",
    "{}[0]",
    "{}[None]",
    "{}.T",
    "{}",
    "{}.reshape(-1)",
    "{}.reshape(2,-1)",
    "{}.copy()",
    '{}.ravel("F")',
    "{}.diagonal()",
    '{}.astype("f8",copy=False)',
    "np.broadcast_to({},(2,*{}.shape))",
    "np.asarray(memoryview({}))",
    "np.from_dlpack({})",
    "np.lib.stride_tricks.sliding_window_view({},2,-1,writeable=True)",
    "torch.from_numpy({})",
    "torch.from_numpy({})",
    "torch.as_tensor({})",
]
TENSOR_STEPS = [
    "{}[1:]",
    "{}[:2]",
    "{}[::2]",
    "{}[1::2]",
    "{}[...,1:]",
    "{}[...,::2]",
    "{}[...,0]",
    "{}[0]",
    "{}[None]",
    "{}.t()",
    "{}",
    "{}.reshape(-1)",
    "{}.view(2,-1)",
    "{}.clone()",
    "{}.contiguous()",
    "{}.detach()",
    "{}.data",
    "{}.diagonal()",
    "{}.expand(2,*{}.shape)",
    "{}.unfold(-1,2,1)",
    "{}.chunk(2)[0]",
    "{}.unbind()[-1]",
    "{}.detach().numpy()",
    "np.from_dlpack({}.detach())",
    "torch.from_dlpack({}.detach())",
    "untracked(lambda:{}[1:])",
]
GRAPH_STEPS = [
    "{}*w",
    "({}*w).sum()",
    "{}+w",
    "({}+w).exp()",
    "({}+w).relu()",
    "({}+w).sin()",
    "{}.detach().requires_grad_()",
]
WRITES = ["x += 1", "x *= 3", "x[0] = -5", "x[1:] -= 7", "x[..., ::2] = -5", "x[[0]] = -5"]
# Each may mix two libraries or go through a view method, so `unknown` is a fair answer too.
MIXED_WRITES = [
    "np.random.shuffle(x)",
    "rng.shuffle(x)",
    "random.shuffle(x)",
    "x[0], x[1] = x[1], x[0]",
    "np.add(x, 1, out=x)",
    "np.add.at(x, 0, 1)",
    "np.copyto(x, -5)",
    "np.put(x, 0, -5)",
    "np.fill_diagonal(x, -5)",
    "np.nan_to_num(x, copy=False)",
    "torch.add(x, 1, out=x)",
    "torch.nn.init.constant_(x, -5)",
    "torch.nn.functional.hardtanh(x, -2, -1, inplace=True)",
    "x += an_array",
    "x += a_tensor",
    "x += w",
    "x[...] = an_array",
    "x[...] = a_tensor",
    "x[...] = w",
    "x.squeeze()[0] = -5",
    "x.unsqueeze(0)[0, 0] = -5",
    "x.transpose(1, 0)[0] = -5",
    "x.permute(1, 0)[0] = -5",
    "x.reshape(x.shape[0], -1)[0] = -5",
    "x.view(x.size(0), -1)[-1] = -5",
    "x.narrow(0, 1, 1).fill_(-5)",
    "for t in [x]: t += 1",
]
REORDERING = MIXED_WRITES[:4]
PRELUDE = """
import random, numpy as np, torch
random.seed(0), np.random.seed(0)
rng = np.random.default_rng(0)
an_array, a_tensor = np.full(1, 2.0), torch.full((1,), 2.0, dtype=torch.float64)
w = torch.full((), 0.5, dtype=torch.float64, requires_grad=True)
untracked = torch.no_grad()(lambda make: make())
"""


def build(generator):
    """Returns a namespace with x and some of its relatives, and the source that made it."""
    start = generator.choice(
        ["np.arange(1.0, 25).reshape(4, 6) / 50", "torch.arange(1.0, 25).double().view(4, 6) / 50"]
    )
    lines, namespace = [f"v0 = {start}"], {}
    exec(PRELUDE + lines[0], namespace)
    steps = TENSOR_STEPS + GRAPH_STEPS * generator.choice([0, 2])
    for _ in range(generator.randint(1, 7)):
        name = f"v{generator.randrange(len(lines))}"
        is_array = isinstance(namespace[name], np.ndarray)
        step = generator.choice(ARRAY_STEPS if is_array else steps).replace("{}", name)
        # torch would write to read-only memory.
        if is_array and "torch" in step and not namespace[name].flags.writeable:
            continue
        try:
            value = eval(step, namespace)
        except (ValueError, RuntimeError, IndexError, TypeError, BufferError):
            continue
        if isinstance(value, np.ndarray | torch.Tensor):
            namespace[f"v{len(lines)}"] = value
            lines.append(f"v{len(lines)} = {step}")
        del value
    names = [f"v{index}" for index in range(len(lines))]
    target = generator.choice(names)
    dropped = [name for name in names if name == target or generator.random() < 0.55]
    lines += [f"x = {target}", f"del {', '.join(dropped)}"]
    exec("\n".join(lines[-2:]), namespace)
    return namespace, lines


def overlaps_itself(value):
    strides = value.strides if isinstance(value, np.ndarray) else value.stride()
    offsets = [np.dot(index, strides) for index in np.ndindex(*value.shape)]
    return len(set(offsets)) < len(offsets)


def really_write(namespace, statement):
    """What happened, and the other names whose values changed."""
    names = [name for name in namespace if name == "x" or name.startswith("v")]

    def observe():
        return {name: (namespace[name].tolist(), gradients(namespace[name])) for name in names}

    before, target = observe(), namespace["x"]
    try:
        exec(statement, namespace)
    except (ValueError, RuntimeError, IndexError, TypeError, AttributeError):
        return "forbidden", set()
    if namespace["x"] is not target:
        return "copies", set()
    after = observe()
    values = [sorted(np.ravel(each["x"][0])) for each in (before, after)]
    loses_data = statement in REORDERING and values[0] != values[1]
    changed = {name for name in names if name != "x" and before[name][0] != after[name][0]}
    broken = {
        name
        for name in names
        if before[name][1] not in (None, after[name][1])
        and (name != "x" or after[name][1] == "raises")
    }
    # An empty slice writes nothing, even to an array whose elements coincide.
    spreads = before["x"][0] != after["x"][0] and overlaps_itself(namespace["x"])
    return "shared" if changed or broken or spreads or loses_data else "safe", changed


class Together(list):
    """Several questions that share one walk of the heap, which is nearly all of their cost."""

    def prepare(self):
        for each in self:
            each.prepare()

    def examine(self, scene, arrays):
        scene.heap.seal(scene.heap.node(self))  # or this thread would seem to hold every target
        for each in self:
            each.examine(scene, arrays)

    def renumber(self, new_number):
        for each in self:
            each.renumber(new_number)


def verdicts_of(cases):
    """Each case is rebuilt in one namespace, under names of its own."""
    namespace, statements = {}, []
    for number, lines in enumerate(cases):
        source = re.sub(r"\b(v\d+|[xwt])\b(?!\()", rf"\1_{number}", PRELUDE + "\n".join(lines))
        source, _, statement = source.rpartition("\n")
        exec(source, namespace)
        statements.append(statement)
    scope = Scope(namespace, namespace, {})
    questions = Together(_WriteFacts(statement, scope) for statement in statements)
    ledger = Ledger(capture_with(namespace, questions))
    namespace.clear()
    return [judge(ledger, "", each.facts).verdict for each in questions]


def is_a_write(statement, namespace):
    try:
        return understand(statement, Scope(namespace, namespace, {})) is not None
    except ts.Error:
        return False


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("batches", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_no_false_safe_across_libraries(batches):
    tally, wrong = collections.Counter(), []
    for batch in range(batches):
        generator, cases, outcomes = random.Random(batch), [], []
        while len(cases) < 100:
            namespace, lines = build(generator)
            statement = generator.choice(WRITES + MIXED_WRITES)
            if is_a_write(statement, namespace):
                cases.append([*lines, statement])
                outcomes.append(really_write(namespace, statement)[0])
            namespace.clear()
        for case, verdict, outcome in zip(cases, verdicts_of(cases), outcomes, strict=True):
            tally[verdict, outcome] += 1
            wrong += [f"{outcome}: {'; '.join(case)}"] * (verdict == "safe" != outcome)
    print("verdict, outcome:", dict(tally))
    assert not wrong, "\n".join(wrong)
    assert (
        min(tally["safe", "safe"], tally["shared", "shared"])
        > 10 * batches
        > tally["shared", "safe"]
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("first_seed", "examples"),
    [(0, 50), *(pytest.param(n, 500, marks=pytest.mark.slow) for n in range(1, 21))],
)
def test_no_false_safe(first_seed, examples):
    tally = collections.Counter()

    @seed(first_seed)
    @settings(max_examples=examples, database=None, deadline=None, phases=[Phase.generate])
    @given(st.randoms(use_true_random=True))
    def check(generator):
        namespace, lines = build(generator)
        statement = generator.choice(WRITES)
        answer = ts.inplace(statement, namespace=namespace)
        outcome, changed = really_write(namespace, statement)
        namespace.clear()

        story = "\n".join([*lines, statement, str(answer)])
        tally[answer.verdict, outcome] += 1
        assert answer.verdict != "safe" or outcome == "safe", story
        assert (answer.verdict == "forbidden") == (outcome == "forbidden"), story
        if answer.verdict == "shared":
            assert changed <= {each.holder.name for each in answer.affected}, story

    check()
    print("verdict, outcome:", dict(tally))
    unknown = sum(count for (verdict, _), count in tally.items() if verdict == "unknown")
    assert unknown < examples / 100
    assert tally["safe", "safe"] > examples / 5
    assert tally["shared", "safe"] < examples / 20
