"""Each finding is made, its fix is run, and what that frees is measured at the allocator."""

import gc
import weakref

import pytest
from looking import MB

import tensorscope as ts

MODEL = """
x, y = np.ones((2, 500), "float32"), np.ones((2, 1000), "float32")
def build(*extra):
    model = keras.Sequential([keras.Input((500,)), keras.layers.Dense(1000), *extra])
    model.compile("sgd", "mse", run_eagerly=not extra)
    return model
"""
TAPE = """
v = tf.Variable(2.0)
def record():
    with tf.GradientTape(persistent=True) as tape: tf.tanh(tf.fill([500_000], v))
    return tape
"""
CUSTOM_GRADIENT = """
@tf.custom_gradient
def clip(x): return x * 1, lambda upstream: upstream * tf.sign(x)
build(keras.layers.Lambda(clip, output_shape=(1000,))).fit(x, y, verbose=0)
alive = tf.function(lambda x: clip(x)); alive(tf.ones([2]))
"""
INTERRUPTED = """
class Interrupted(keras.layers.Dense):
    def _clear_losses(self): raise KeyboardInterrupt  # as Keras enters a call
try: Interrupted(1000)(x)
except KeyboardInterrupt: pass
"""
STILL_DIFFERENTIABLE = """
z = tf.ones([2])
with tf.GradientTape() as tape: tape.watch(z); out = alive(z)
assert tape.gradient(out, z) is not None
"""
CASES = [
    (
        "history",
        4,
        MODEL + "runs = [(model := build()).fit(x, y, verbose=0) for _ in 'abc']",
        "assert runs[0].history['loss']",
    ),
    ("history", 2, MODEL + CUSTOM_GRADIENT.replace("\nbuild", "\nkept = build"), ""),
    ("global-state", 2, MODEL + INTERRUPTED, ""),
    ("global-state", 2, MODEL + CUSTOM_GRADIENT, STILL_DIFFERENTIABLE),
    ("persistent-tape", 2, TAPE + "tape = record()", "assert 'tape' not in globals()"),
    ("persistent-tape", 4, TAPE + "tapes = [record(), record()]", ""),
    ("pinned-base", 2, "head = tf.ones([500_000])[:16]", "assert head.shape == [16]"),
]


def findings_of(namespace):
    gc.collect()
    return ts.snapshot(namespace, deep=False).findings


@pytest.mark.parametrize(("kind", "megabytes", "source", "afterwards"), CASES)
def test_the_fix_frees_what_the_finding_says(run, kind, megabytes, source, afterwards):
    with ts.track() as tracked:
        (finding,) = findings_of(run(source))
        assert (finding.kind, round(finding.nbytes / MB)) == (kind, megabytes)
        before = tracked.kept_bytes
        gc.disable()
        try:
            run(finding.fix)
            assert before - tracked.kept_bytes == pytest.approx(finding.nbytes, rel=0.02)
        finally:
            gc.enable()
    assert ("collection" in finding.message) == (kind in ("history", "global-state"))
    run(afterwards)


def test_retracing(run):
    namespace = run("""
        scale = tf.function(lambda x, n: x * n, autograph=False)
        for n in range(30): scale(tf.ones([2]), n)
    """)
    graph = weakref.ref(
        run("last = scale.get_concrete_function(tf.ones([2]), 29)").pop("last").graph
    )
    (finding,) = findings_of(namespace)
    assert finding.kind == "retracing"
    assert finding.message.startswith("`scale` has piled up 30 traced graphs")
    assert graph() is not None
    run(finding.fix)
    assert graph() is None
    run("assert scale(tf.ones([2]), 3)[0] == 3")


def test_what_is_in_use_is_no_finding(run):
    source = "model = build(); history = model.fit(x, y, verbose=0)\n"
    source += "rows = iter(tf.data.Dataset.from_tensor_slices(np.ones((500, 512))).shuffle(9))\n"
    assert findings_of(run(MODEL + source + "next(rows)")) == ()
