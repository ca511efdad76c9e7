"""What the scenarios leave out: who is named, the fixes, and writes that cannot be decided."""

import pytest

import tensorscope as ts
from tensorscope.adapters.tensorflow.counts import owner_counts

VARIABLE = "v = tf.Variable(tf.ones([500, 512])); step = tf.ones([500, 512])\n"
MODEL = """
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
model.compile("adam", "mse"); model.optimizer.build(model.trainable_variables)
"""


def test_a_copy_names_its_cause_and_the_fix_avoids_it(run):
    namespace = run(VARIABLE + "saved = {'best': v.read_value()}")
    answer = ts.inplace("v.assign_add(step)", namespace=namespace)
    assert answer.verdict == "copies"
    assert "`saved`" in answer.reasons[0]
    assert answer.fix == "del saved"
    run(answer.fix)
    assert owner_counts(namespace["v"])["buffer"] == 1
    answer = ts.inplace("v.assign_add(step)", namespace=namespace)
    assert (answer.verdict, answer.blockers, answer.notes) == ("safe", (), ())


@pytest.mark.parametrize(("setup", "verdict"), [("", "safe"), ("old = v.read_value()", "copies")])
def test_assign_keeps_two_buffers_only_if_the_old_one_has_another_owner(run, setup, verdict):
    with ts.track() as tracked:
        namespace = run(VARIABLE + setup)
        before = tracked.kept_bytes
        run("v.assign(step * 2)")
        grown = tracked.kept_bytes - before
    assert grown == (verdict == "copies") * 500 * 512 * 4
    run(setup)
    assert ts.inplace("v.assign(step * 2)", namespace=namespace).verdict == verdict


@pytest.mark.parametrize("statement", ["v += 1", "v[0, 0] = 2"])
def test_the_fix_for_a_refused_form_writes(run, statement):
    namespace = run(VARIABLE)
    answer = ts.inplace(statement, namespace=namespace)
    assert answer.verdict == "forbidden"
    run(answer.fix)
    assert namespace["v"].numpy()[0, 0] == 2


@pytest.mark.parametrize(
    ("setup", "statement", "verdict"),
    [
        ("", "v.assign_add(tf.reshape(v, [500, 512]))", "unknown"),
        ("def peek(): return v.read_value()", "v.assign_add(peek())", "unknown"),
        ("", "tf.compat.v1.assign_add(v, step)", "unknown"),
        ("wide = tf.ones([500, 512], tf.float64)", "v.assign_add(wide)", "forbidden"),
        (MODEL, "model.layers[0].kernel.assign(np.ones((4, 3)))", "safe"),
        (MODEL + "k = model.layers[0].kernel", "k.assign(np.ones((4, 3)))", "shared"),
        (MODEL + "k = model.layers[0].bias", "model.layers[0].bias.assign([1, 2, 3])", "shared"),
        (
            MODEL + "old = model.layers[0].bias.value.read_value()",
            "model.layers[-1].bias.value.assign_add(tf.ones([3]))",
            "copies",
        ),
    ],
)
def test_verdicts(run, setup, statement, verdict):
    answer = ts.inplace(statement, namespace=run(VARIABLE + setup))
    assert answer.verdict == verdict, answer
