"""Names in a frame that has raised, or that a debugger is in."""

import io
import pdb
import sys

import numpy as np
import pytest

import tensorscope as ts

PUSH = """
import tensorscope as ts
def push(i, v):
    rows = np.zeros((3, 2))
    first = rows[0]
    rows[i] = v
"""


def test_names_resolve_in_the_frame_that_raised(notebook):
    notebook.run(PUSH)
    assert notebook.attempt("push(1, [1, 2, 3])").error
    refused = notebook.run("%inplace rows[i] = v").text
    assert refused.startswith("forbidden")
    assert "The names are those of `push() in In[" in refused
    assert notebook.run("%inplace rows[i] = 0").text.startswith("safe")
    assert "local first` (16 B)" in notebook.run("%inplace rows[0] = 0").text
    assert "no variable named 'self'" in notebook.run("%inplace self.rows[0] = 0").stderr
    at_prompt = notebook.run("%debug", stdin=["p ts.inplace('rows[i] = 0')", "q"])
    assert "safe: it writes 16 B" in at_prompt.stdout


def test_a_method_is_meant_to_change_its_own_object(notebook):
    notebook.run("""
        class Queue:
            def push(self, index, value):
                self.rows[index] = value
        queue = Queue(); queue.rows = np.zeros(3)
    """)
    assert notebook.attempt("queue.push(1, 'one')").error
    assert notebook.run("%inplace self.rows[index] = 1").text.startswith("safe")
    assert "`rows`" in notebook.run("rows = queue.rows\n%inplace self.rows[index] = 1").text


def ask_at_prompt(commands):
    big, answers = np.ones(4), []
    text = "".join(f"!{each}\n" for each in commands) + "c\n"
    debugger = pdb.Pdb(stdin=io.StringIO(text), stdout=io.StringIO(), nosigint=True, readrc=False)
    debugger.set_trace()
    return answers, len(big)


def test_at_a_prompt_an_array_is_shared_only_with_others():
    ask = "answers.append(ts.inplace({!r}).verdict)".format
    answers, _ = ask_at_prompt([ask("big += 1"), "v = big[:]", ask("big += 1")])
    assert answers == ["safe", "shared"]


def test_at_a_prompt_a_resize_is_safe_only_if_it_works():
    ask = "answers.append(ts.inplace('big.resize(9)').verdict)"
    (verdict,), length = ask_at_prompt([ask, "big.resize(9)"])
    assert (verdict, length) in (("safe", 9), ("forbidden", 4))


@pytest.mark.parametrize(
    "code",
    [
        "def f():\n {}\nf()",
        "def f():\n {}\n lambda: samples\nf()",
        "def f():\n samples = None\n def g(): nonlocal samples; {}\n return g\nf()()",
        "def f():\n keep = lambda: samples\n {}\nf()",
        "class Body: {}",
    ],
)
def test_a_resize_follows_where_the_variable_is_stored(code):
    body = "samples = np.ones(4); said.append(ts.inplace('samples.resize(8)').verdict)"
    names = {"np": np, "ts": ts, "said": []}
    try:
        exec(code.format(f"{body}; samples.resize(8)"), names)
    except ValueError:
        assert names["said"] == ["forbidden"]
    else:
        assert names["said"] == ["safe"]


def test_a_nonlocal_array_is_shared_only_with_others():
    def accumulator():
        total = np.ones(4)

        def add():
            nonlocal total
            total += 1
            return ts.inplace("total += 1")

        return add, total[:2]

    add, first = accumulator()
    (affected,) = add().affected
    assert affected.expression.endswith("first")
    del first
    assert add().verdict == "safe"


@pytest.mark.parametrize("how", ["nothing", "trace", "profile", "locals", "stale"])
def test_a_resize_that_raises_is_never_safe(how):
    def trace(*_):
        return trace

    def grow():
        samples = np.ones(4)
        if how == "stale":
            alias, samples = samples, None
            locals()
            samples = alias
            del alias
        if how == "locals":
            locals()
        verdict = ts.inplace("samples.resize(8)").verdict
        try:
            samples.resize(8)
        except ValueError:
            return verdict, True
        return verdict, False

    before = sys.gettrace()
    sys.settrace(trace if how == "trace" else None)
    sys.setprofile(trace if how == "profile" else None)
    try:
        verdict, raised = grow()
    finally:
        sys.setprofile(None)
        sys.settrace(before)
    assert not (raised and verdict == "safe")
    assert how != "nothing" or verdict == "safe"


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the class's reference is not told apart")
def test_an_object_under_construction_is_not_held_natively():
    class Table:
        def __init__(self):
            self.rows = np.zeros(3)
            self.verdict = ts.inplace("self.rows += 1").verdict

    assert Table().verdict == "safe"
