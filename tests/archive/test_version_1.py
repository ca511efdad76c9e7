"""Every release must open version-1.base64 and give these answers. Never write that file anew.

It is `tensorscope run --save` of these cells, in base64:

    In[1]  import numpy as np, torch
    In[2]  head = np.ones(5_000_000)[:10]
    In[3]  model = torch.nn.Sequential(torch.nn.Linear(1000, 1000))
           weights = {'clé': model[0].weight}
    In[4]  np.ones(250_000)
    In[5]  def train():
               batch = np.ones(1_000_000)
               raise ValueError
           train()
"""

import tensorscope as ts
from tensorscope import load


def test_version_1_still_opens(version_1, tmp_path):
    (tmp_path / "file").write_bytes(version_1)
    snapshot = load(tmp_path / "file")

    assert [(each.kind, each.nbytes, str(each.site)) for each in snapshot.findings] == [
        ("pinned-base", 39_999_920, "In[2] line 1"),
        ("stored-exception", 8_000_000, "In[5] line 2"),
        ("output-history", 2_000_000, "In[4] line 1"),
    ]
    assert snapshot.findings[0].fix == "head = head.copy()"
    assert snapshot.freed_by("model") == 4000
    assert snapshot.freed_by("model", "weights") == 4_004_000
    assert snapshot.freed_by(ts.Holder("out", "Out")) == 2_000_000

    weight = snapshot.buffers[2]
    assert (weight.nbytes, weight.library, weight.device) == (4_000_000, "torch", "cpu")
    paths = snapshot.why(weight).paths
    assert [path.expression for path in paths] == ["model[0].weight", "weights['clé']"]
