"""Audits of common calls must blame nothing."""

import numpy as np
import pytest

from tensorscope import audit

X = np.linspace(1, 2, 36).reshape(6, 6) + np.eye(6)

NUMPY_CALLS = {
    "add": (np.add, X, X),
    "matmul": (np.matmul, X, X),
    "sum": (np.sum, X),
    "mean": (np.mean, X, 0),
    "sort": (np.sort, X),
    "argsort": (np.argsort, X),
    "unique": (np.unique, X),
    "where": (np.where, X > 1.5, X, 0.0),
    "concatenate": (np.concatenate, [X, X]),
    "astype": (X.astype, np.float32),
    "array": (np.array, [[1, 2], [3, 4]]),
    "inv": (np.linalg.inv, X),
    "fft": (np.fft.fft, X),
    "apply_along_axis": (np.apply_along_axis, lambda row: row[0], 0, X),
}
TORCH_CALLS = {
    "add": lambda torch, x: (torch.add, x, x),
    "matmul": lambda torch, x: (torch.matmul, x, x),
    "cat": lambda torch, x: (torch.cat, [x, x]),
    "softmax": lambda torch, x: (torch.softmax, x, 0),
    "sort": lambda torch, x: (torch.sort, x),
    "clone": lambda torch, x: (x.clone,),
    "from_numpy": lambda torch, x: (torch.from_numpy, X),
    "linear": lambda torch, x: (torch.nn.Linear(6, 3), x),
    "conv2d": lambda torch, x: (torch.nn.functional.conv2d, x[None, None], x[None, None, :3, :3]),
    "backward": lambda torch, x: (lambda w: (w * w).sum().backward(), x.requires_grad_()),
}


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 really crashes when allocations fail")
@pytest.mark.parametrize("name", NUMPY_CALLS)
def test_numpy_call(name):
    function, *args = NUMPY_CALLS[name]
    report = audit(function, args)
    assert report.findings == ()
    assert report.complete
    assert report.paths > 1


@pytest.mark.parametrize("name", TORCH_CALLS)
def test_torch_call(torch, name):
    function, *args = TORCH_CALLS[name](torch, torch.tensor(X, dtype=torch.float32))
    report = audit(function, args)
    assert report.findings == ()
    assert report.complete
    assert report.paths > 1
