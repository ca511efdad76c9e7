"""Ask about a write through a random chain of views, then really write, and compare."""

import collections

import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from inplace.really import gradients

import tensorscope as ts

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
PRELUDE = """
import numpy as np, torch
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

    before = observe()
    try:
        exec(statement, namespace)
    except (ValueError, RuntimeError, IndexError):
        return "forbidden", set()
    after = observe()
    changed = {name for name in names if name != "x" and before[name][0] != after[name][0]}
    broken = {
        name
        for name in names
        if before[name][1] not in (None, after[name][1])
        and (name != "x" or after[name][1] == "raises")
    }
    # An empty slice writes nothing, even to an array whose elements coincide.
    spreads = before["x"][0] != after["x"][0] and overlaps_itself(namespace["x"])
    return "shared" if changed or broken or spreads else "safe", changed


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
