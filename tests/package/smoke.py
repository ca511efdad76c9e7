"""Use each part of an installed wheel once. This needs nothing but the wheel's own dependencies."""

import sys
import tempfile
from importlib import metadata
from pathlib import Path

import numpy as np

import tensorscope as ts

assert not Path(ts.__file__).is_relative_to(Path(__file__).parents[2] / "tensorscope")

with ts.track() as run:
    data = np.ones(10**6)
assert run.allocated_bytes == data.nbytes

names = {"data": data, "head": data[:10]}
del data
snapshot = ts.snapshot(names)
assert snapshot.buffers[0].nbytes == 8 * 10**6
assert {"data", "head"} <= {holder.name for holder in snapshot.buffers[0].holders}
assert ts.inplace("head += 1", namespace=names).verdict == "shared"
assert np.from_dlpack(ts.Tensor.zeros((2, 3), "float32")).shape == (2, 3)

with tempfile.TemporaryDirectory() as folder:
    snapshot.save(Path(folder, "saved.tsnap"))
    assert ts.load(Path(folder, "saved.tsnap")).buffers[0].nbytes == 8 * 10**6

if sys.platform == "linux":
    with ts.guard() as report:
        np.ones(1000).sum()
    assert report.guarded_buffers
    assert not report.findings

assert str(snapshot.widget()) == "ResultWidget(live=False)"
assert any("tensorscope-lab" in file.parts for file in metadata.files("jupyter-tensorscope"))
print(f"tensorscope works on {sys.platform}, with Python {sys.version.split()[0]}.")
