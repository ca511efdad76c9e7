"""A ResNet block and a GPT-2 layer, as source, so that tests can plant writes and apply advice."""

import ast
import linecache

from tensorscope.capture.cell_writes.observer import observe_cell

RESNET = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.conv, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.relu = nn.ReLU()

    def forward(self, x):
        hidden = self.first(x)
        mixed = self.conv(hidden)
        out = self.norm(mixed)
        out = out + x
        out = self.relu(out)
        return out

model, x = nn.Sequential(nn.Conv2d(3, 8, 1), Block(), Block()), torch.randn(4, 3, 16, 16)
"""
GPT2 = """
class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.ln_2, self.drop = nn.LayerNorm(64), nn.LayerNorm(64), nn.Dropout(0.1)
        self.c_attn, self.c_proj = nn.Linear(64, 192), nn.Linear(64, 64)
        self.c_fc, self.c_out = nn.Linear(64, 256), nn.Linear(256, 64)
        self.register_buffer("future", torch.ones(32, 32).triu(1).bool())

    def forward(self, h):
        normed = self.ln_1(h)
        q, k, v = (t.view(2, 32, 4, 16).transpose(1, 2) for t in self.c_attn(normed).split(64, 2))
        scores = q @ k.mT / math.sqrt(16)
        scores = scores.masked_fill(self.future, -1e9)
        weights = F.softmax(scores, -1)
        mixed = (self.drop(weights) @ v).transpose(1, 2).reshape(2, 32, 64)
        h = h + self.drop(self.c_proj(mixed))
        wide = self.c_fc(self.ln_2(h))
        gate = torch.tanh(0.8 * (wide + 0.044715 * torch.pow(wide, 3.0)))
        out = self.c_out(0.5 * wide * (1.0 + gate))
        return h + self.drop(out)

model, x = nn.Sequential(nn.Embedding(50, 64), Layer(), Layer()), torch.randint(50, (2, 32))
"""
IMPORTS = "import math, torch; from torch import nn; F = nn.functional; torch.manual_seed(0)"


def compiled(source, file, mode="exec"):
    text = source if isinstance(source, str) else None
    if text is not None:
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    return compile(source, file, mode)


def define(source):
    namespace = {}
    exec(IMPORTS, namespace)
    exec(compiled(source, "model.py"), namespace)
    return namespace


def follow(cell, namespace):
    """The report of `%%inplace`, and the error that the cell raised."""
    reports = []
    compiled(cell, "cell.py")
    try:
        tree = ast.parse(cell)
        compile_tree = lambda tree, mode: compiled(tree, "cell.py", mode)  # noqa: E731
        return observe_cell(tree, cell, namespace, compile_tree, reports.append), None
    except RuntimeError as error:
        return reports[0], error
