"""A training notebook in a real kernel. Every version of torch must give these same answers."""

import sys

import pytest
from kernels import Kernel
from looking import rows_of

pytest.importorskip("torch")

CELLS = """
%load_ext tensorscope
%track on
---
import torch
from torch import nn
torch.manual_seed(0)
features, labels = torch.randn(2000, 500), torch.randint(10, (2000,))
model = nn.Sequential(nn.Linear(500, 1000), nn.ReLU(), nn.Linear(1000, 10))
optimizer = torch.optim.Adam(model.parameters())
---
from torch.utils.data import DataLoader, TensorDataset
for batch, target in DataLoader(TensorDataset(features, labels), 500):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(batch), target).backward()
    optimizer.step()
del batch, target
---
losses = []
for _ in range(5):
    losses.append(nn.functional.cross_entropy(model(features), labels))
---
hidden = model[:2](features)
loss, noise = hidden.sum(), torch.rand(1000)
"""
PARAMETERS = 4 * (500 * 1000 + 1000 + 1000 * 10 + 10)
HIDDEN, LOGITS = 4 * 2000 * 1000, 4 * 2000 * 10


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        kernel.run(*CELLS.split("---"), "import tensorscope as ts")
        yield kernel


def test_mem(trained):
    report = trained.run("%mem").text
    assert "native" not in rows_of(report)
    untracked = report.count("note: torch buffers are not tracked: that needs Linux")
    assert report.count("note:") == untracked == (sys.platform != "linux")
    assert "losses" in report.split("\n\n")[1].splitlines()[1]
    sizes = trained.value(
        "{n: (v.held_bytes, v.freed_bytes, v.exact) for n, v in ts.snapshot().variables.items()}"
    )
    # Each graph has the activations, the log-probabilities, the total weight and the loss itself.
    assert sizes["losses"][1:] == (5 * (HIDDEN + LOGITS + 4 + 4), True)
    assert sizes["model"] == (2 * PARAMETERS, 0, True)
    assert sizes["optimizer"] == (4 * PARAMETERS + 4 * 4, 2 * PARAMETERS + 4 * 4, True)


def test_why(trained):
    answer = trained.run("%why losses").text
    assert answer.startswith("Deleting `losses` frees 40.4 MB")
    assert ("In[4] line 3" in answer) == (sys.platform == "linux")  # where torch is tracked
    holders = ["features", "hidden", "loss", "losses", "model", "optimizer"]
    assert trained.value("sorted(map(str, ts.why('hidden').holders))") == holders


@pytest.mark.parametrize(
    ("statement", "verdict", "affected"),
    [
        ("hidden += 1", "shared", ["hidden", "loss"]),
        ("labels += 1", "shared", ["losses"]),
        ("model[0].weight += 1", "forbidden", None),
        ("model[0].bias.grad *= 2", "safe", []),
        ("noise += 1", "safe", []),
    ],
)
def test_inplace(trained, statement, verdict, affected):
    assert trained.run(f"%inplace {statement}").text.startswith(verdict)
    holders = trained.value(
        f"sorted({{each.holder.name for each in ts.inplace({statement!r}).affected}})"
    )
    assert affected is None or holders == affected
