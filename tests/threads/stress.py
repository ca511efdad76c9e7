"""Look again and again beside threads at work. `make test-threads` runs it, and a test briefly.

Each thread repeats one seeded episode, and must get what it got before anyone looked.
"""

import argparse
import contextlib
import faulthandler
import importlib.util
import os
import random
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tensorscope as ts

HANG_SECONDS = 180
# What the threads are working on, so that the looks can ask about it.
namespace = {"x": np.ones(1_000_000)}


def seeded(model):
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data = torch.randn(parameter.shape, generator=generator) / 10
    return model, generator


def train_large_gradient():
    """Freeing the gradient takes long, and happens without the GIL."""
    model, _ = seeded(nn.Embedding(2_000, 5_000, _weight=torch.empty(2_000, 5_000)))
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=1e-3), []
    namespace["embedding"] = model
    for _ in range(12):
        optimizer.zero_grad()
        loss = model(torch.arange(32)).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        context.save_for_backward(value)
        return value * value

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient * context.saved_tensors[0]


def train_deep_graph():
    """backward() releases saved tensors of every kind, and detach_() a whole graph."""
    layers = [layer for _ in range(12) for layer in (nn.Linear(256, 256), nn.Tanh())]
    model, generator = seeded(nn.Sequential(*layers))
    optimizer, losses = torch.optim.Adam(model.parameters()), []
    hidden = torch.randn(512, 256, generator=generator)
    for _ in range(4):
        optimizer.zero_grad()
        middle = checkpoint(model[:8], hidden, use_reentrant=False, preserve_rng_state=False)
        with torch.autograd.graph.save_on_cpu():
            middle = model[8:12](middle)
        middle = middle.clone()
        middle[:5].mul_(model[0].bias)
        middle.register_hook(lambda gradient: gradient * 1)
        namespace["loss"] = loss = Square.apply(model[12:](middle)).mean()
        loss.backward()
        optimizer.step()
        namespace["hidden"] = hidden = model(hidden)
        hidden.detach_()
        losses.append(loss.item())
    return losses


def move_tensors():
    namespace["moved"] = moved = torch.arange(2_000_000.0)
    for _ in range(3):
        moved.data = moved.to(torch.float64)
        moved.set_(moved.clone())
        moved.resize_(len(moved) + 1000)[-1000:] = 1
        moved.data = torch.from_numpy(moved.numpy().copy()).to(torch.float32)
        moved.share_memory_()
    return moved[::1000].tolist()


def convert_tables():
    import pyarrow as pa

    table = pa.table({"a": pa.array(range(50_000)), "b": pa.repeat("word", 50_000)})
    namespace["table"] = table
    frame = table.to_pandas(self_destruct=True, split_blocks=True)
    namespace["table"] = table = pa.Table.from_pandas(frame)
    return table["a"].to_numpy().sum(), table.num_rows


def use_shared_memory():
    memory = SharedMemory(create=True, size=80_000)
    try:
        batch = np.frombuffer(memory.buf, np.float64)
        time.sleep(0.005)
        total = float(batch.sum())
        del batch
        memory.close()
    finally:
        memory.unlink()
    return total


def drop_a_file():
    def save(path):
        file = open(path, "w")  # noqa: SIM115
        file.write("result")
        time.sleep(0.005)

    with tempfile.TemporaryDirectory() as folder:
        save(os.path.join(folder, "file"))
        with open(os.path.join(folder, "file")) as file:
            return file.read()


def repeat(episode, expected, stop, counts, failures):
    while not stop.wait(0.001):
        try:
            if (outcome := episode()) != expected:
                failures.append(f"{episode.__name__} gave {outcome}, not {expected}"[:300])
        except Exception as error:
            failures.append(f"{episode.__name__} raised {error!r}")
        counts[episode.__name__] += 1


def notes_of(result):
    """Other systems rightly say that they cannot track torch."""
    is_expected = sys.platform != "linux"
    return [each for each in result.notes if not (is_expected and "that needs Linux" in each)]


def look_at_all():
    snapshot = ts.snapshot(namespace)
    assert (snapshot.variables["x"].freed_bytes, notes_of(snapshot)) == (8_000_000, []), snapshot
    assert snapshot.variables["embedding"].held_bytes >= 40_000_000, snapshot


def ask_why(name):
    return lambda: str(ts.why(name, namespace=namespace))


def ask_about_own_write():
    answer = ts.inplace("x += 1", namespace=namespace)
    assert answer.verdict == "safe", answer


def ask_about_write(statement):
    def ask():
        try:
            assert notes_of(ts.inplace(statement, namespace=namespace)) == []
        except ts.Error as error:  # the gradient is None just now
            assert "grad" in statement, error  # noqa: PT017

    return ask


LOOKS = [
    *[look_at_all] * 4,
    *map(ask_why, ("embedding", "loss", "moved")),
    ask_about_own_write,
    *map(ask_about_write, ("embedding.weight.grad *= 2", "hidden += 1", "moved[0] = 1")),
]


def main(looks, seed):
    faulthandler.enable()
    warnings.filterwarnings("error", module="torch")
    torch.set_num_threads(1)
    episodes = [
        train_large_gradient,
        train_deep_graph,
        move_tensors,
        use_shared_memory,
        drop_a_file,
    ]
    if importlib.util.find_spec("pyarrow") and importlib.util.find_spec("pandas"):
        episodes.append(convert_tables)
    stop, counts, failures = threading.Event(), Counter(), []
    threads = [
        threading.Thread(target=repeat, args=(each, each(), stop, counts, failures), daemon=True)
        for each in episodes
    ]
    for thread in threads:
        thread.start()

    choices, started = random.Random(seed), time.monotonic()
    for _ in range(looks):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        look, is_tracked = choices.choice(LOOKS), choices.random() < 0.3
        with ts.track() if is_tracked else contextlib.nullcontext():
            time.sleep(choices.uniform(0, 0.05))
            look()
        assert not failures, failures

    stop.set()
    for thread in threads:
        thread.join()
    assert not failures, failures
    assert len(counts) == len(episodes), counts
    seconds = time.monotonic() - started
    print(f"torch {torch.__version__}: {looks} looks in {seconds:.0f} s, beside {dict(counts)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--looks", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
