"""A real kernel, used as in a notebook. The tests share it, and so run in this order."""

import re
import sys
from pathlib import Path

import nbformat
import pytest
from kernels import Kernel
from looking import MB

TUTORIAL = Path(__file__).parents[2] / "notebooks" / "10-one-reference-too-many.ipynb"
MODELS = """
x, y = np.random.rand(8000, 784).astype("float32"), np.random.randint(0, 10, 8000)
ds = tf.data.Dataset.from_tensor_slices((x, y)).map(lambda x, y: (x * 2, y)).batch(500).cache()
for _batch in ds: pass
histories = []
for width in (1024, 1280, 1536, 1792):
    layers = [keras.layers.Dense(size) for size in (width, width, 10)]
    model = keras.Sequential([keras.Input((784,)), *layers])
    model.compile("adam", "sparse_categorical_crossentropy")
    histories.append(model.fit(ds.take(2), verbose=0))
del layers, _batch
"""
# The buffers and native blocks that any holder reaches, other than `native` and `cycle`.
NAMED = """
from tensorscope._native.graph.paths import Reach
from tensorscope.model.graph import BORROWED
def named(snapshot):
    ledger = snapshot._ledger
    nodes = Reach(ledger.graph, ledger.heap.named_holders, BORROWED).nodes()
    return ledger.total(nodes) + ledger.native.total(nodes)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the deep scan needs Linux")


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        kernel.run("%load_ext tensorscope\nimport keras, numpy as np, tensorflow as tf")
        kernel.run("import tensorscope as ts")
        yield kernel


def test_four_models_and_a_cached_dataset(kernel):
    kernel.run("before = ts.snapshot(deep=True)", MODELS, "after = ts.snapshot(deep=True)")
    growth = kernel.value("{k: n - before.breakdown[k] for k, n in after.breakdown.items()}")
    kernel.run(NAMED)
    named = kernel.value("named(after) - named(before)")
    total = sum(growth.values())
    in_use = total - growth["free"] - growth["files"]
    print(f"{named / total:.0%} of {total / MB:.0f} MB, and {named / in_use:.0%} of what is in use")
    assert named >= 0.9 * in_use, growth

    # The dataset has its input and its cache, which are each the size of `x`.
    assert kernel.value("after.variables['ds'].held_bytes") == pytest.approx(50 * MB, rel=0.02)
    assert "for item in histories: item.set_model(None)" in kernel.run("%mem").text
    kernel.run("del before, after, x, y, ds, histories, model\n%free all")


def test_what_is_freed_into_the_pool_counts_as_free(kernel):
    kernel.run(
        "big = [tf.ones([5_000_000]) for _ in range(10)]", "before = ts.snapshot(deep=False)"
    )
    kernel.run("del big", "after = ts.snapshot(deep=False)")
    change = kernel.value("{k: n - before.breakdown[k] for k, n in after.breakdown.items()}")
    assert change["buffers"] == pytest.approx(-200 * MB, rel=0.02)
    assert abs(change["native"] + change["unknown"]) < 30 * MB, change


def test_iterators_that_pile_up(kernel):
    """As in https://github.com/tensorflow/tensorflow/issues/44176."""
    kernel.run("rows = tf.data.Dataset.range(400).map(lambda n: tf.fill([12_500], n)).shuffle(400)")
    kernel.run("started = []")
    report = kernel.run("%%leaks --repeat 2\nstarted.append(iter(rows)); next(started[-1]);").text
    assert float(re.search(r"Leaks ([\d.]+) MB", report)[1]) == pytest.approx(40, rel=0.05)
    assert "`started[*]._iterator_resource.<shuffle buffer>[*]` grows by" in report
    kernel.run("del started")


def test_a_traced_functions_result_has_the_line_of_its_call(kernel):
    kernel.run("%track on", "square = tf.function(lambda a: a @ a + 1); a = tf.ones([1000, 1000])")
    cell = kernel.run("pass\nb = square(a)").count
    assert f"In[{cell}] line 2" in kernel.run("%why b").text
    kernel.run("%track off")


def test_the_tutorials_last_cell(kernel):
    cells = nbformat.read(TUTORIAL, 4).cells
    (cell,) = (each for each in cells if "needs-tensorflow" in each.metadata.get("tags", ()))
    printed = kernel.run(cell.source).stdout
    assert re.search(r"'buffer': 1}\nsafe.*'buffer': 3}\ncopies.*`best`", printed, re.DOTALL)
    assert printed in [output.get("text") for output in cell.outputs]
