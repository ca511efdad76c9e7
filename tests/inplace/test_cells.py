"""%%inplace: its claims are compared with what NumPy and torch really do."""

import ast
import sys
import tracemalloc

import numpy as np
import pytest

from tensorscope.adapters.numpy.allocator import ALLOCATOR
from tensorscope.adapters.numpy.functions import RULES
from tensorscope.capture.cell_writes.observer import observe_cell
from tensorscope.capture.tracking import TRACKER

PRELUDE = """
import numpy as np
a = np.arange(1.0, 100_001); f = a.astype("f4"); n = a.astype("i8"); m = a.reshape(100, 1000)
"""


def observe(source, setup="", on_error=None):
    namespace = {}
    exec(PRELUDE + setup, namespace)
    lines, notes, *_ = observe_cell(
        ast.parse(source),
        source,
        namespace,
        lambda tree, mode: compile(tree, "<cell>", mode),
        on_error,
    )
    return lines, notes, namespace


@pytest.mark.skipif(sys.platform != "linux", reason="NumPy reuses temporaries only on some systems")
@pytest.mark.parametrize(
    ("expression", "obstacle"),
    [
        *((each, None) for each in ["a * 2 + a", "a + a * 2", "-(a * 2)", "abs(a * 2)"]),
        *((each, None) for each in ["(a * 2) ** 2", "(a * 2) / 3", "n * 2 // 3", "f * f + f"]),
        ("a * 2 % 3", "this operator never does"),
        ("a * 2 > 3", "this operator never does"),
        ("(a * 2) ** 3", "only the powers"),
        ("np.sqrt(a * 2)", "a function call never does"),
        ("a - a * 2", "does not commute"),
        ("m * 2 + m[0]", "another shape"),
        ("n * 2 / 3", "dividing integers"),
        ("f * f + 1.5", "counts as float64" if np.__version__ >= "2" else None),
        ("f * f + a", "is float64, which does not fit in float32"),
        ("a[:20_000] * 2 + 1", "smaller than 256 KiB"),
    ],
)
def test_reuse_is_explained_as_it_happens(expression, obstacle):
    (line,), _, _ = observe(f"x = {expression}")
    if obstacle:
        assert (line.reused, line.temporary_bytes > 0) == ((), True)
        assert obstacle in line.obstacles[0]
    else:
        assert (len(line.reused), line.obstacles, line.temporary_bytes) == (1, (), 0)


@pytest.mark.parametrize(
    ("setup", "source", "rewrite"),
    [
        ("x = a + 0", "x = x + a * 2", "x += a * 2"),
        ("x = f + 0", "for i in range(3):\n    x = x * 0.1", "x *= 0.1"),
        ("x = (a + 0)[5:]", "x = x - x[0]", "x -= x[0]"),
        ("x = m + 0", "x = x - x.mean(0)", "x -= x.mean(0)"),
        ("x = m + 0", "x = x / x.sum(1)[:, None]", "x /= x.sum(1)[:, None]"),
        ("x = a + 0", "x = x * x", "x *= x"),
        ("import torch; x = torch.tensor(m)", "x = x - x.mean(0)", "x -= x.mean(0)"),
        ("import torch; x = torch.tensor(m)", "x = x - x[0]", None),
        ("x = a + 0", "x = x - x[::-1]", None),
        ("x = np.ones((300, 300))", "x = x + x.T", None),
        ("x = np.ones((300, 300))", "x = x + np.transpose(x)", None),
        ("x = n + 0", "x = x % 7", "x %= 7"),
        ("import torch; x = torch.tensor(f); y = x + 1", "x = x / y", "x /= y"),
        ("x = a", "x = x + 1", None),
        ("x = a[:]", "x = x + 1", None),
        ("x = a + 0; y = x[:1]", "x = x + 1", None),
        ("x = f + 0", "x = x + a", None),
        ("x = n + 0", "x = x / 2", None),
        ("x = m[0] + 0", "x = x + m", None),
        ("x = a + 0; x.flags.writeable = False", "x = x + 1", None),
        ("x = a + 0; kept = []", "for i in range(2):\n    x = x + 1\n    kept.append(x)", None),
        ("x = a + 0; kept = []", "x = x + (kept.append(x) or 1)", None),
        ("import torch; x = torch.from_numpy(a)", "x = x + 1", None),
        ("import torch; x = torch.tensor(a); y = x.detach()", "x = x + 1", None),
        (
            "import torch; x = torch.tensor(a); w = torch.ones(1).requires_grad_()",
            "x = x * w",
            None,
        ),
    ],
)
def test_a_suggested_rewrite_gives_the_same_values(setup, source, rewrite):
    if "torch" in setup:
        pytest.importorskip("torch")
    lines, _, original = observe(source, setup)
    suggested = [line for line in lines if line.rewrite]
    assert [line.rewrite for line in suggested] == [rewrite] * bool(rewrite)
    for line in suggested:
        rewritten = {}
        exec(f"{PRELUDE}{setup}\n{source.replace(line.source, line.rewrite)}", rewritten)
        assert line.saved_bytes == line.runs * original["x"].nbytes
        for name in ("x", "a", "f", "n"):
            assert original[name].dtype == rewritten[name].dtype
            assert np.array_equal(original[name], rewritten[name])


def test_the_cell_runs_once_and_gains_no_name():
    source = (
        "calls = []\ntry:\n    calls.append(1 / 0)\nexcept ArithmeticError:\n    calls.append(1)"
    )
    _, _, namespace = observe(source)
    assert namespace["calls"] == [1]
    assert set(namespace) == {"__builtins__", "np", "a", "f", "n", "m", "calls"}


def test_a_cell_that_raises_is_reported_as_typed():
    reports = []
    with pytest.raises(MemoryError):
        observe("é = 1; x = np.ones(100_000)  # a\nraise MemoryError", on_error=reports.append)
    (((line,), notes, *_),) = reports
    (note,) = (each for each in notes if sys.platform == "linux" or "that needs Linux" not in each)
    assert (line.source, line.allocated_bytes) == ("x = np.ones(100_000)", 800_000)
    assert "raised" in note


def test_tracemalloc_stands_in_for_tracking(monkeypatch):
    TRACKER.release()
    monkeypatch.setattr(ALLOCATOR, "allocate", bytearray)  # which no hook of NumPy's sees
    (line,), notes, _ = observe("x = np.sqrt(a * 2)")
    assert (line.allocated_bytes, line.temporary_bytes) == pytest.approx(
        (1_600_000, 800_000), rel=0.05
    )
    assert "tracemalloc" in notes[0]
    assert not tracemalloc.is_tracing()


def test_rules_that_fail_leave_a_note_and_no_rewrite(monkeypatch):
    monkeypatch.setattr(f"{RULES.exclusive.__module__}.Exclusive", None)
    (line,), notes, _ = observe("f = f + 1")
    assert (line.allocated_bytes, line.rewrite) == (400_000, None)
    assert f"The rules for NumPy {np.__version__} failed with TypeError." in notes
