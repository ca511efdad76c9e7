"""A pretrained transformer, in a process of its own so that resident memory can be trusted."""

import json
import os
import subprocess
import sys

import pytest

SOURCE = """
import gc, json, sys, psutil, torch, transformers, tensorscope as ts

def resident():
    gc.collect()
    info = psutil.Process().memory_info()
    return info.rss - info.shared

def gradients(look):
    model.zero_grad()
    loss = model(tokens, labels=tokens).loss
    if look:
        ts.snapshot()
    loss.backward()
    return [parameter.grad.clone() for parameter in model.parameters()]

def fail(batch):
    hidden = model(batch, output_hidden_states=True)
    raise RuntimeError("half-way")

model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
for parameter in model.parameters():
    parameter.data = parameter.data.clone()  # or they may be pages of the checkpoint's file
del parameter
tokens = torch.randint(50_000, (2, 64), generator=torch.Generator().manual_seed(0))
facts = {"weights": sum(each.nbytes for each in model.parameters())}
facts["model"] = ts.snapshot().variables["model"].held_bytes
facts["identical"] = all(map(torch.equal, gradients(False), gradients(True)))

optimizer = torch.optim.Adam(model.parameters())
optimizer.step()
output = model(tokens, labels=tokens)
try:
    fail(tokens)
except RuntimeError as error:
    sys.last_value = error

before = resident()
snapshot = ts.snapshot()
print(snapshot, file=sys.stderr)
holders = "model", "optimizer", "output", ts.Holder("traceback", "traceback")
facts["predicted"] = snapshot.freed_by(*holders)
facts["kinds"] = sorted(finding.kind for finding in snapshot.findings)
facts["notes"] = snapshot.notes
del model, optimizer, output, sys.last_value
facts["freed"] = before - resident()
print(json.dumps(facts))
"""


@pytest.mark.slow
def test_distilgpt2():
    pytest.importorskip("transformers")
    environment = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "65536"}
    done = subprocess.run(
        [sys.executable, "-c", SOURCE], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    print(done.stderr, done.stdout)
    facts = json.loads(done.stdout)
    assert facts["model"] == pytest.approx(facts["weights"], rel=0.001)  # tied weights count once
    assert facts["identical"]
    assert facts["predicted"] == pytest.approx(facts["freed"], rel=0.02)
    assert (facts["kinds"], facts["notes"]) == (["autograd-graph", "stored-exception"], [])
