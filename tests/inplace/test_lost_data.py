"""Writes that silently lose data, or are lost themselves. Each fix is run."""

import pytest

import tensorscope as ts

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("statement", "meant"),
    [
        ("t.loc[t.n == 1, 'p'].fillna(0, inplace=True)", [1, 0, -1]),
        ("t['p'].fillna(0, inplace=True)", [1, 0, 0]),
        ("t[name][t.n > 1] = 5", [1, -1, 5]),
        ("t[t.n > 1]['p'] = 5", [1, -1, 5]),
        ("t.p.iloc[0] += 1", [2, -1, -1]),
        ("t['p'][:2] = 5", [5, 5, -1]),
        ("t.query('n < 1')['p'] = 5", [5, -1, -1]),
    ],
)
def test_a_chained_write_says_that_it_is_lost(run, statement, meant):
    pandas = pytest.importorskip("pandas")
    with pandas.option_context("mode.copy_on_write", True):
        table = "pd.DataFrame({'n': [0, 1, 2], 'p': [1, None, None]}, [7, 8, 9])"
        namespace = run(f"import pandas as pd; name = 'p'; t = {table}")
        answer = ts.inplace(statement, namespace=namespace)
        assert str(answer).startswith("copies: the write is silently lost")
        assert "donated" not in str(answer)
        assert run(statement)["t"]["p"].fillna(-1).tolist() == [1, -1, -1]
        assert run(answer.fix)["t"]["p"].fillna(-1).tolist() == meant


@pytest.mark.parametrize(
    ("array", "statement"),
    [
        ("np.arange(40).reshape(20, 2)", "random.shuffle(x)"),
        ("np.arange(40).reshape(20, 2)", "x[0], x[1] = x[1], x[0]"),
        ("torch.arange(40)", "np.random.shuffle(x)"),
        ("torch.arange(40)", "rng.shuffle(x)"),
        ("torch.arange(40)", "x[0], x[1] = x[1], x[0]"),
    ],
)
def test_swapping_views_loses_data(run, array, statement):
    imports = "import random, numpy as np; rng = np.random.default_rng(0)"
    if "torch" in array:
        pytest.importorskip("torch")
        imports += "; import torch"
    answer = ts.inplace(statement, namespace=run(f"{imports}; x = {array}"))
    assert (answer.verdict, "loses data" in answer.reasons[0]) == ("shared", True)
    fixed = run(answer.fix)["x"].reshape(-1).tolist()
    assert sorted(fixed) == list(range(40)) != fixed
    assert len(set(run(statement)["x"].reshape(-1).tolist())) < 40
