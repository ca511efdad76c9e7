"""What each TensorFlow tensor and variable adds to a snapshot, in CPU time.

python tests/benchmarks/tensorflow_tensors.py
"""

import gc

import tensorflow as tf
from snapshot import seconds

import tensorscope as ts

SHAPES = {
    "tensor": (100_000, lambda seed: seed + seed),
    "slice": (50_000, lambda seed: (seed + seed)[:16]),
    "variable": (10_000, lambda seed: tf.Variable(seed + seed)),
}


def main():
    seed, namespace = tf.ones([32]), {}
    for name, (count, make) in SHAPES.items():
        namespace.clear()
        gc.collect()
        empty = seconds(lambda: ts.snapshot(namespace, deep=False))
        namespace["values"] = [make(seed) for _ in range(count)]
        full = seconds(lambda: ts.snapshot(namespace, deep=False))
        each = (full - empty) / count * 1e6
        print(f"{name}: {each:.1f} µs each, on top of {empty:.2f} s ({count:,} of them)")


if __name__ == "__main__":
    main()
