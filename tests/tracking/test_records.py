"""Libraries that keep their own records: JAX, and torch on CUDA."""

import numpy as np
import pytest

from tensorscope import track
from tensorscope.adapters.base.versions import title_of
from tensorscope.capture import tracking
from tensorscope.model.findings import Site


def test_jax_arrays_get_their_lines(run_script):
    pytest.importorskip("jax")
    # In a process of its own, since JAX's threads make later forks unsafe.
    output = run_script("""
        import jax, jax.numpy as jnp
        from tensorscope import track
        from tensorscope.capture.tracking import live_blocks
        with track():
            assert live_blocks() == [] and not jax._src.xla_bridge.backends_are_initialized()
            x = jnp.ones(100_000)
            y = jax.jit(lambda x: x[:50_000] * 2)(x)
            small, deleted = jnp.ones(10), jnp.ones(200_000)
            deleted.delete()
            blocks = sorted(live_blocks(), key=lambda block: block.site.line)
        later = jnp.ones(100_000)
        assert set(live_blocks()) == set(blocks)
        assert [b.address for b in blocks] == [a.unsafe_buffer_pointer() for a in (x, y)]
        assert blocks[0].site.function == "ones"
        for block in blocks:
            print(block.library, block.device, block.nbytes, block.site.line)
        del x
        assert live_blocks() == blocks[1:]
    """)
    assert output.splitlines() == ["jax cpu 400000 6", "jax cpu 200000 7"]


class SimulatedCuda:
    """Replaces the C functions beneath torch.cuda, whose Python code runs as it is.

    The snapshot has the layout that `torch.cuda.memory._snapshot` documents.
    """

    def __init__(self, torch, monkeypatch):
        self.torch, self.monkeypatch = torch, monkeypatch
        self.history = None
        self.blocks = []
        for name, function in {
            "_cuda_isHistoryEnabled": lambda: self.history is not None,
            "_cuda_record_memory_history": lambda mode, *_: setattr(self, "history", mode),
            "_cuda_memorySnapshot": lambda _: {"segments": [{"device": 1, "blocks": self.blocks}]},
        }.items():
            monkeypatch.setattr(torch._C, name, function, raising=False)
        monkeypatch.setattr(torch.cuda, "_queued_calls", [])
        monkeypatch.setattr(torch.cuda, "_initialized", False)

    def initialize(self):
        self.monkeypatch.setattr(self.torch.cuda, "_initialized", True)
        for call, _ in self.torch.cuda._queued_calls:
            call()

    def add_block(self, address, nbytes, state="active_allocated"):
        frames = [
            {"filename": "??", "line": 0, "name": "c10::cuda::CUDACachingAllocator::malloc"},
            {"filename": np.__file__, "line": 9, "name": "forward"},
            {"filename": "train.py", "line": 12, "name": "step"},
        ]
        block = {"address": address, "requested_size": nbytes, "state": state, "frames": frames}
        self.blocks.append(block)


@pytest.fixture
def cuda(monkeypatch):
    return SimulatedCuda(pytest.importorskip("torch"), monkeypatch)


def test_cuda_history_starts_with_cuda_and_ends_with_the_run(cuda):
    with track(cuda=True):
        assert cuda.history is None
        cuda.initialize()
        assert cuda.history == "state"
        cuda.add_block(0x1000, 10**6)
        cuda.add_block(0x2000, 10)
        cuda.add_block(0x3000, 10**6, "inactive")
        (block,) = tracking.live_blocks()
    assert block[1:] == ("cuda:1", 0x1000, 10**6, "torch", Site("train.py", None, 12, "forward"))
    assert cuda.history is None


def test_cuda_history_is_left_alone_unless_it_is_ours(cuda):
    with track(cuda=True):
        pass
    cuda.initialize()
    with track():
        assert cuda.history is None
    cuda.history = "all"
    with track(cuda=True):
        pass
    assert cuda.history == "all"


def test_a_record_that_cannot_be_read_becomes_a_note(cuda):
    cuda.initialize()
    with track(cuda=True) as run:
        cuda.blocks.append({})
        assert tracking.live_blocks() == []
    assert (
        f"some torch buffers are not tracked: 'requested_size' ({title_of('torch')})" in run.notes
    )


def test_a_build_without_cuda_says_so():
    if pytest.importorskip("torch").backends.cuda.is_built():
        pytest.skip("this torch has CUDA")
    with track(cuda=True) as run:
        pass
    reason = f"this build of torch has no CUDA ({title_of('torch')})"
    assert f"CUDA buffers are not tracked: {reason}" in run.notes


def test_a_sharded_jax_array_is_one_block_per_shard(run_script):
    pytest.importorskip("jax")
    output = run_script("""
        import jax, numpy as np
        from tensorscope import track
        from tensorscope.capture.tracking import live_blocks
        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "i")
        x = jax.device_put(np.ones(100_000, "f4"), jax.NamedSharding(mesh, jax.P("i")))
        with track():
            y = x + 1
            del x
            first = set(live_blocks())
            assert set(live_blocks()) == first
        print([(block.nbytes, block.site.line) for block in first])
    """)
    assert output.strip() == "[(200000, 8), (200000, 8)]"
