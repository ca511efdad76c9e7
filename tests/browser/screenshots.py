"""Photograph every view, light and dark, on a real model's heap.

python tests/browser/screenshots.py FOLDER     every picture
python tests/browser/screenshots.py            only those in the manual, into docs/images/
"""

import sys
import tempfile
from pathlib import Path

from lab import Lab, Server, chromium
from playwright.sync_api import expect

IN_THE_MANUAL = (
    "overview-light",
    "graph-of-a-model-light",
    "buffer-map-dark",
    "steps-light",
    "lab-dark",
)

CELLS = (
    """\
%load_ext tensorscope
import numpy as np, torch, tensorscope as ts
from torch import nn
%track on""",
    """\
images = np.ones((2000, 3, 64, 64), np.float32)
dataset = {"images": images, "labels": np.ones(2000)}
scan = np.ones((6000, 2500))
corner = scan[:2, :5]
del scan, images""",
    """\
layer = nn.TransformerEncoderLayer(256, 4, 2048, batch_first=True)
model = nn.Sequential(nn.Embedding(20000, 256), nn.TransformerEncoder(layer, 4))
optimizer = torch.optim.Adam(model.parameters())
del layer""",
    """\
losses = []
def train(net, steps):
    for step in range(steps):
        batch = torch.randint(20000, (4, 32))
        net(batch).square().mean().backward()
        optimizer.step()
        losses.append(net(batch).square().mean())
    activations = torch.ones(64, 512, 512)
    raise RuntimeError("the loss diverged")
train(model, 3)""",
    """\
mean = (dataset["images"] * 2).mean(axis=0)
x = dataset["images"][200:900]
validation = dataset["images"][700:1200]
test = dataset["images"][1500:]""",
)
HISTORY = """\
with ts.record_history():
    t = ts.Tensor.zeros((1000, 1000), "float32")
    shared = t.share()
    array = np.asarray(t)
    peek = t.borrow()
    shared.release()
    cache = {"t": t, "rows": t[:10]}
%refs t"""
STEPS = """\
%%steps
a = np.arange(12.0)
b = a.reshape(3, 4)
pair = [a, b.copy()]
del a
b = None"""


def pictures(lab):
    """Yields each picture's name and element."""
    for source in CELLS:
        lab.run(source)
    overview = lab.widget("%mem --top 7")
    yield "overview", overview
    yield "graph-of-a-model", lab.widget("%why model")

    graph = lab.widget("%why x")
    yield "graph", graph
    graph.get_by_role("switch", name="Keep x").click()
    graph.locator("button.ts-tensor").first.click()
    expect(graph.locator(".ts-waiting")).to_have_count(0)
    yield "picked", graph

    yield "buffer-map", lab.widget("%inplace x -= mean")
    yield "timeline", lab.widget("%track")
    yield "counters", lab.widget(HISTORY)
    yield "graph-of-a-borrow", lab.widget("%why t")
    steps = lab.widget(STEPS)
    steps.get_by_role("slider").fill("3")
    yield "steps", steps

    lab.page.set_viewport_size({"width": 1280, "height": 800})
    lab.command("tensorscope:show")
    expect(lab.panel.locator(".ts-holders")).to_be_visible()
    lab.page.locator(".jp-Cell").nth(1).evaluate("cell => cell.scrollIntoView()")
    yield "lab", lab.page
    lab.page.set_viewport_size({"width": 1280, "height": 1600})
    lab.panel.get_by_role("button", name="x", exact=True).click()
    lab.panel.locator("button.ts-tensor").first.dispatch_event("click")
    expect(lab.panel.locator(".ts-waiting")).to_have_count(0)
    yield "panel", lab.panel
    lab.page.set_viewport_size({"width": 1280, "height": 800})
    lab.panel.get_by_role("button", name="Timeline").click()
    yield "panel-timeline", lab.panel


def main(folder=None):
    target = Path(folder or Path(__file__).parents[2] / "docs" / "images")
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as home, Server(Path(home)) as server, chromium() as browser:
        for theme in ("light", "dark"):
            lab = Lab(browser, server, color_scheme=theme, viewport={"width": 1180, "height": 1400})
            lab.start("train.ipynb").command("application:toggle-left-area")
            for name, element in pictures(lab):
                if folder or f"{name}-{theme}" in IN_THE_MANUAL:
                    lab.page.mouse.move(0, 0)
                    element.screenshot(animations="disabled", path=target / f"{name}-{theme}.png")
            lab.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
