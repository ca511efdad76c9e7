"""What `watch` and `%%inplace` cost.

    python tests/benchmarks/writes.py

Each ratio is the median over pairs of runs, in CPU time. Starting and stopping are timed too.
"""

import ast
from functools import partial

import numpy as np
from sanitize import ratio, timed

from tensorscope import watch
from tensorscope.capture.cell_writes.observer import observe_cell


def slowdown(work, times, tool):
    return ratio(partial(timed, work, times, tool), partial(timed, work, times), pairs=7)


def watching():
    x, small = np.ones(12_500_000), np.ones(100)

    def write_each():
        for index in range(1000, 3000):
            x[index] = 2

    def count():
        total = 0
        for number in range(100_000):
            total += number

    for name, target, work, times in [
        ("summing 100 MB, 50 times", x, x.sum, 50),
        ("adding to 100 MB, 20 times", x, partial(np.add, x, 1, out=x), 20),
        ("a loop of plain Python", small, count, 5),
    ]:
        print(f"watch, {name}: {slowdown(work, times, partial(watch, target)):.2f}x")
    print(f"watch, each single write: {timed(write_each, 5, partial(watch, x)) / 2e-3:.0f} us")
    print(f"watch, starting and stopping: {timed(int, 1, partial(watch, x)) * 1e3:.1f} ms")


def following(width, tokens):
    import torch
    from torch import nn

    torch.set_num_threads(1)
    layers = [nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True) for _ in range(4)]
    model, x = nn.Sequential(*layers), torch.randn(4, tokens, width)
    names = {"model": model, "x": x, "optimizer": torch.optim.AdamW(model.parameters())}
    cell = "optimizer.zero_grad()\nmodel(x).square().mean().backward()\n_ = optimizer.step()"

    def compile_tree(tree, mode):
        return compile(tree, "<cell>", mode)

    def followed():
        observe_cell(ast.parse(cell), cell, names, compile_tree, print)

    plain = partial(timed, partial(exec, cell, names))
    cost = ratio(partial(timed, followed), plain, pairs=7)
    cost_of_watching = slowdown(partial(exec, cell, names), 1, partial(watch, x))
    print(f"watch, the input of a step at width {width}: {cost_of_watching:.2f}x")
    print(f"%%inplace, a step of {plain() * 1e3:.0f} ms at width {width}: {cost:.2f}x")


if __name__ == "__main__":
    watching()
    following(256, 128)
    following(64, 32)
