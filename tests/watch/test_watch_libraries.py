"""`watch` on tensors and tables, and on writes from inside other people's code."""

import numpy as np
import pytest

import tensorscope as ts
from tensorscope.sanitize.watch import session

needs_traps = pytest.mark.skipif(not session.has_page_traps(), reason="page traps need Linux")


def functions(watch):
    return {write.site.function.rpartition(".")[2]: write.times for write in watch.writes}


def test_a_column_of_a_table():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(np.zeros((5000, 2)), columns=["p", "q"])
    with ts.watch(table["p"]) as watch:
        table.loc[3, "q"] = 1.0
        table.loc[3, "p"] = 1.0
    (write,) = watch.writes
    assert (write.times, "pandas" in write.inside.file) == (1, True)


def test_a_handle_may_be_released():
    tensor = ts.Tensor.zeros(100_000, "float32")
    with ts.watch(tensor) as watch:
        tensor += 1
        tensor.release()
    assert [write.times for write in watch.writes] == [1]


def test_a_scaler_that_does_not_copy():
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    x = np.arange(20_000.0).reshape(-1, 4)
    with ts.watch(x) as watch:
        preprocessing.StandardScaler().fit_transform(x)
        preprocessing.StandardScaler(copy=False).fit_transform(x)
    assert functions(watch) == {"transform": 2}


@pytest.mark.parametrize("width", [4, pytest.param(1024, marks=needs_traps)])
def test_an_optimizers_step_in_torchs_own_threads(width):
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    model = torch.nn.Linear(width, width)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with ts.watch(model.weight) as watch:
        for _ in range(3):
            model(torch.ones(width)).sum().backward()
            optimizer.step()
    torch.set_num_threads(threads)
    assert functions(watch) == {"_single_tensor_sgd": 3}


def test_without_traps_a_large_tensor_is_watched_by_its_version(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(session, "has_page_traps", lambda: False)
    x = torch.zeros(1_000_000)
    with ts.watch(x) as watch:
        x.sum()
        x[5:].add_(1)
    assert [write.times for write in watch.writes] == [1]
    assert "version counter" in watch.notes[0]
    with pytest.raises(ts.Error, match="outside Linux"), ts.watch(x.numpy()):
        pass


@pytest.mark.parametrize(
    "move", ["x.resize_(10**6)", "x.untyped_storage().resize_(0)", "x.data = x + 1"]
)
def test_a_tensor_may_get_other_memory(move):
    torch = pytest.importorskip("torch")
    x = torch.zeros(200_000)
    with ts.watch(x) as watch:
        exec(move, {"x": x})
        torch.ones(200_000).add_(1)
    assert (watch.writes, watch.notes[0].startswith("The watch ended")) == ((), True)
