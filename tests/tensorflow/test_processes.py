"""What depends on how the process starts: the context, the allocator, and Keras' back end."""

import os
from importlib.util import find_spec

import pytest
from looking import in_new_process


def test_looking_and_tracking_leave_the_context_alone_and_need_no_onednn():
    source = """
        import tensorscope as ts
        with ts.track() as run:
            import tensorflow as tf
            from tensorflow.python.eager import context
            assert ts.snapshot(deep=False).notes == ()
            assert context._context is None or not context._context._initialized
            before = run.kept_bytes
            x = tf.ones([250_000])
            print(ts.snapshot(deep=False).buffers[0].site.line, run.kept_bytes - before)
            del x
            print(run.kept_bytes - before)
    """
    output = in_new_process(source, env={**os.environ, "TF_ENABLE_ONEDNN_OPTS": "0"})
    assert output.split() == ["9", "1000000", "0"]


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_either_allocator_counts_a_buffer_once_at_the_line_that_waits_for_it(onednn):
    source = """
        import tensorflow as tf, tensorscope as ts
        from tensorscope.capture.tracking import live_blocks
        add, a = tf.function(lambda a: a + a), tf.ones([1_000_003], tf.uint8)
        add(a)
        with ts.track() as run:
            b = add(a)
            (block,) = live_blocks()
        print(block.library, block.nbytes, block.site.line, run.allocated_bytes)
        print(run)
    """
    output = in_new_process(source, env={**os.environ, "TF_ENABLE_ONEDNN_OPTS": onednn})
    block, report = output.split("\n", 1)
    assert block.split() == ["tensorflow", "1000003", "7", "1000003"]
    assert "line 7" in report
    assert "unknown place" not in report


@pytest.mark.parametrize(
    ("backend", "ending", "verdict"),
    [("jax", "", "copies"), pytest.param("torch", ".value", "unknown", marks=pytest.mark.slow)],
)
def test_keras_on_another_back_end(backend, ending, verdict):
    if find_spec(backend) is None:
        pytest.skip(f"needs {backend}")
    source = """
        import sys
        sys.modules["tensorflow"] = None
        import keras, tensorscope as ts
        model = keras.Sequential([keras.Input((500,)), keras.layers.Dense(1000)])
        model.compile("adam", "mse")
        model.optimizer.build(model.trainable_variables)
        snapshot = ts.snapshot(deep=False)
        assert snapshot.notes == (), snapshot.notes
        for buffer in snapshot.buffers[:3]:
            (path,) = snapshot.why(buffer).paths
            print(path.expression, buffer.nbytes, buffer.exact)
        bias = model.layers[0].bias
        print(ts.inplace("bias.assign_add(1)").verdict)
    """
    *lines, last = in_new_process(source, env={**os.environ, "KERAS_BACKEND": backend}).splitlines()
    names = ["layers[0].kernel", "optimizer.variables[2]", "optimizer.variables[3]"]
    assert sorted(lines) == [f"model.{name}{ending} 2000000 True" for name in names]
    assert last == verdict
