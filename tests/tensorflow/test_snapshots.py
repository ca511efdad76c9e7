"""One snapshot answers many questions here, since each walks all that TensorFlow has imported."""

import gc
import random
import threading
import time
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from looking import MB, only_buffer

import tensorscope as ts
from tensorscope._native.heap.memory import Memory
from tensorscope.adapters.tensorflow import probe
from tensorscope.adapters.tensorflow.counts import owner_counts, variable_of


def look(namespace):
    gc.collect()
    return ts.snapshot(namespace, deep=False)


def paths(snapshot, name):
    buffers = (each for each in snapshot.buffers if name in map(str, each.holders))
    found = (path for each in buffers for path in snapshot.why(each).paths)
    return {path.expression for path in found if str(path.holder) == name}


def test_every_dtype_has_its_exact_size(run):
    names = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32"
    names = [*names.split(), "float64", "complex64", "complex128"]
    for name in names:
        run(f"{name}_ = tf.cast(tf.ones([100, 64]), tf.{name})")
        run(f"{name}_slice = tf.cast(tf.ones([100, 64]), tf.{name})[:1]")
    namespace = run("""
        bitcast = tf.bitcast(tf.ones([6400]), tf.uint8)
        converted = tf.constant(np.ones(800))
        compiled = tf.function(lambda x: x + 1, jit_compile=True)(tf.ones([6400]))
        growing = tf.Variable([1.0], shape=[None]); growing.assign(tf.ones([6400]))
        empty, no_rows = tf.ones([0, 3]), tf.Variable(tf.ones([0, 3]))
        text = tf.fill([100], "a" * 1000)
    """)
    snapshot = look(namespace)
    sizes = {str(each.holders[0]): (each.nbytes, each.exact) for each in snapshot.buffers}
    for name in names:
        expected = (6400 * tf.as_dtype(name).size, True)
        assert sizes[f"{name}_"] == sizes[f"{name}_slice"] == expected, name
    assert sizes["bitcast"] == sizes["compiled"] == sizes["growing"] == (25_600, True)
    assert sizes["converted"] == (6400, True)
    assert sizes["text"] == (2400, False)
    assert not {"empty", "no_rows"} & sizes.keys()
    assert snapshot.notes == ()


def test_memory_that_libraries_pass_around_counts_once(run):
    namespace = run("""
        dlpack = tf.experimental.dlpack
        first = tf.ones([250_000])
        again = dlpack.from_dlpack(dlpack.to_dlpack(first))
        view, raw = memoryview(again), first._numpy()
        same = tf.identity(first)
    """)
    snapshot, buffer = only_buffer(namespace, MB)
    assert sorted(map(str, buffer.holders)) == ["again", "first", "raw", "same", "view"]
    assert snapshot.freed_by("first", "raw", "same", "again") < MB


def test_a_tensor_that_took_an_arrays_memory_holds_that_array(run):
    """`tf.constant` does that with its own copy, whenever that happens to be aligned."""
    namespace = run("""
        from tensorflow.python.framework.ops import EagerTensor
        raw = np.ones(1_000_000, "uint8")
        tensor = EagerTensor(raw[-raw.ctypes.data % 64 :][:64], "/device:CPU:0")
        del raw
    """)
    assert list(map(str, only_buffer(namespace, MB)[1].holders)) == ["tensor"]


def test_paths_read_as_a_keras_user_writes_them(run):
    namespace = run("""
        class Tower(keras.Model):
            def __init__(self):
                super().__init__()
                self.head = keras.layers.Dense(70)
            def call(self, x): return self.head(x)
        stack = keras.Sequential([keras.Input((100,)), keras.layers.Dense(50)])
        stack.compile("adam", "mse"); stack.optimizer.build(stack.trainable_variables)
        tokens = keras.Input((3,), dtype="int32")
        graph = keras.Model(tokens, keras.layers.Embedding(100, 30)(tokens)); del tokens
        tower = Tower(); tower(np.ones((1, 10)))
        table = tf.ones([999]); lookup = tf.function(lambda: table * 2); lookup()
        v = tf.Variable(tf.ones([998]))
        with tf.GradientTape() as tape: tf.tanh(v)
    """)
    snapshot = look(namespace)
    assert paths(snapshot, "stack") >= {"stack.layers[0].kernel", "stack.layers[0].bias"}
    assert "stack.optimizer.variables[2]" in paths(snapshot, "stack")
    assert "graph.layers[1].embeddings" in paths(snapshot, "graph")
    assert "tower.head.kernel" in paths(snapshot, "tower")
    for name in ("stack", "graph", "tower"):
        for expression in paths(snapshot, name):
            assert type(eval(expression, namespace)).__name__.endswith("Variable"), expression
    assert paths(snapshot, "tape") == {"tape.watched_variables()[0]", "tape.<saved by Tanh>[0]"}
    assert paths(snapshot, "v") == {"v"}
    assert len(paths(snapshot, "lookup")) == 1


def test_a_tape_that_is_recording_holds_what_a_custom_gradient_closes_over(run):
    namespace = run("""
        @tf.custom_gradient
        def double(x):
            kept = tf.ones([250_000])
            return x * 2, lambda upstream: upstream * kept[0]
        v = tf.Variable(1.0)
        tape = tf.GradientTape(); tape.__enter__()
        loss = double(v * 1)
    """)
    try:
        assert list(map(str, only_buffer(namespace, MB)[1].holders)) == ["tape"]
    finally:
        run("tape.__exit__(None, None, None)")


def test_what_a_pipeline_keeps_is_under_its_variable(run):
    namespace = run("""
        def rows(): return tf.data.Dataset.range(40).map(lambda n: tf.fill([1250], n))
        cached, batches = rows().cache(), rows().batch(10).cache().shuffle(2)
        for _ in cached: pass
        for last in batches: pass
        shuffled = iter(rows().shuffle(30)); next(shuffled)
        begun = iter(rows().cache()); [next(begun) for _ in range(5)]
        ahead = iter(rows().prefetch(20)); next(ahead)
        mapped = iter(rows().map(lambda row: row + 1, num_parallel_calls=8)); next(mapped)
        del _
    """)
    time.sleep(0.5)  # for the queues to fill
    snapshot = look(namespace)
    rows = Counter()
    for buffer in snapshot.buffers:
        rows.update(dict.fromkeys(map(str, buffer.holders), buffer.nbytes // 10_000))
    assert (rows["cached"], rows["batches"], rows["last"]) == (40, 40, 10)
    assert rows["shuffled"] >= 29  # TensorFlow may add a prefetch of its own
    assert rows["begun"] >= 5
    assert rows["ahead"] >= 20
    assert rows["mapped"] >= 8
    assert snapshot.freed_by("last") < 10_000
    assert any(path.endswith(".<shuffle buffer>[0]") for path in paths(snapshot, "shuffled"))
    assert all("native" not in map(str, each.holders) for each in snapshot.buffers[:100])


def test_refs_gives_the_native_counts(run):
    namespace = run("v = tf.Variable(tf.ones([4, 16])); t = v.read_value(); row = t[:1]")
    assert ts.refs(namespace["v"], namespace=namespace).native_counts == {"handle": 1, "buffer": 4}
    counts = ts.refs(namespace["row"], namespace=namespace).native_counts
    assert counts == {"handle": 1, "buffer": 2, "root buffer": 4}


def test_looking_runs_no_op_and_changes_no_count(run):
    from tensorflow.python.framework import op_callbacks

    namespace = run("v = tf.Variable(tf.ones([8])); t = tf.ones([8]); a = np.asarray(t)")
    before, ops = [owner_counts(namespace[name]) for name in "vt"], []

    def record(name, *_, **__):
        ops.append(name)

    probe._offsets.cache_clear()
    op_callbacks.add_op_callback(record)
    try:
        ts.snapshot(namespace)
        assert ts.inplace("v.assign_add(t)", namespace=namespace).verdict == "safe"
        assert ops == []
        run("t + 1")
    finally:
        op_callbacks.remove_op_callback(record)
    assert ops == ["AddV2"]
    assert [owner_counts(namespace[name]) for name in "vt"] == before


@pytest.mark.slow
def test_stale_pointers_never_lead_to_another_variable():
    """Each handle lies in memory that others have used, and is the first that its reader sees."""
    variables, sizes = [], random.Random(0)
    for _ in range(1500):
        size = sizes.randrange(1, 99)
        variables.append(tf.Variable(tf.ones([size]), name="v" * sizes.randrange(1, 40)))
        found = variable_of(probe.structs(Memory()), variables[-1])
        assert found.buffer.nbytes == 4 * size
        if len(variables) > 20:
            del variables[sizes.randrange(20)]


BROKEN = """
    from tensorflow.python.framework.ops import EagerTensor
    from tensorflow.python.ops.resource_variable_ops import ResourceVariable
    classes = (ResourceVariable, tf.GradientTape, keras.Variable, keras.layers.Dense,
               keras.optimizers.Adam, keras.callbacks.History)
    hollow, unbuilt = EagerTensor.__new__(EagerTensor), list(map(object.__new__, classes))
    gone = tf.Variable(tf.ones([8])); tf.raw_ops.DestroyResourceOp(resource=gone.handle)
    t, v = tf.ones([250_000]), tf.Variable(tf.ones([500_000]))
"""


def test_objects_that_were_never_built_are_survived(run):
    namespace = run(BROKEN)
    assert look(namespace).variables["t"].held_bytes // MB == 1
    assert ts.inplace("v.assign_add(hollow)", namespace=namespace).verdict == "safe"
    assert ts.refs(namespace["hollow"], namespace=namespace).native_counts == {}


def test_an_unknown_layout_falls_back_to_shapes(run, monkeypatch):
    monkeypatch.setattr(probe, "_offsets", lambda host: None)
    namespace = run(BROKEN)
    snapshot = look(namespace)
    sizes = {str(each.holders[0]): (each.nbytes, each.exact) for each in snapshot.buffers}
    assert (sizes["t"], sizes["v"]) == ((MB, False), (2 * MB, False))
    assert any("sized by shape and dtype" in note for note in snapshot.notes)
    assert ts.inplace("v.assign_add(v * 2)", namespace=namespace).verdict == "unknown"


@pytest.mark.parametrize("looks", [2, pytest.param(100, marks=pytest.mark.slow)])
def test_looking_beside_threads_that_replace_buffers(run, looks):
    namespace = run("v = tf.Variable(tf.ones([512, 512])); still = tf.ones([250_000])")
    v, stop, errors = namespace["v"], threading.Event(), []
    step = tf.function(lambda: [v.assign(v + 1.0) for _ in range(20)][-1][:16])
    rows = tf.data.Dataset.from_tensor_slices(np.ones((64, 4096))).shuffle(8).repeat().prefetch(4)

    def work():
        try:
            for _ in rows:
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(tf.tanh(v))
                v.assign_sub(tape.gradient(loss, v))
                np.asarray(step())
                if stop.is_set():
                    return
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(looks):
            snapshot = ts.snapshot(namespace, deep=False)
            assert snapshot.variables["still"].held_bytes // MB == 1
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert errors == []
