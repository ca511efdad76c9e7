"""A cluster of real processes on loopback."""

import contextlib
import json
import time

import numpy as np
import pytest

import tensorscope as ts
from tensorscope import load, snapshot_workers

distributed = pytest.importorskip("distributed")

MB = 1_000_000


@pytest.fixture(scope="module")
def cluster_client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    folder = str(tmp_path_factory.mktemp("dask"))
    with (
        distributed.LocalCluster(
            n_workers=3, threads_per_worker=1, memory_limit="1GB", local_directory=folder, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(3)
    execute(
        cluster_client,
        "sys.modules['plant'] = plant = type(sys)('plant'); plant.kept = []; import numpy",
    )
    yield cluster_client
    cluster_client.cancel(list(map(distributed.Future, cluster_client.futures)))
    while any(cluster_client.run(lambda dask_worker: len(dask_worker.data)).values()):
        time.sleep(0.02)


@pytest.fixture
def addresses(client):
    return sorted(client.nthreads())


def execute(client, source, *addresses):
    """Source, since a worker cannot import this file."""
    source = f"import os, sys, time; import numpy as np\n{source}"
    client.run(lambda dask_worker: exec(source, {"worker": dask_worker}), workers=addresses or None)


def compute(client, key, address, function, *arguments):
    future = client.submit(function, *arguments, key=key, workers=[address])
    distributed.wait(future)
    return future


def finding_of(workers, kind):
    (finding,) = (each for each in workers.findings if each.kind == kind)
    return finding


def test_a_leak_and_a_pinned_view_on_one_worker(client, addresses, tmp_path):
    sick, *healthy = addresses
    execute(client, "import plant; plant.kept.append({'batch': np.ones(30_000_000, 'u1')})", sick)
    view = compute(client, ("head-0a1b2c3d", 0), sick, lambda: np.ones(40 * MB, "u1")[:1000])
    whole = compute(client, "whole", healthy[0], lambda: np.ones(20 * MB, "u1"))

    workers = snapshot_workers(client)
    assert (list(workers), workers.notes) == (addresses, ())
    memory = workers.memory[sick]
    assert (memory.managed_bytes, memory.missed_bytes) == (1000, 40 * MB - 1000)
    assert 30 * MB <= memory.elsewhere_bytes < 33 * MB
    assert workers.memory[healthy[0]].managed_bytes == 20 * MB
    for address in healthy:
        assert workers.memory[address].missed_bytes == 0
        assert workers.memory[address].elsewhere_bytes < 3 * MB

    pinned, leak = workers.findings
    assert (pinned.kind, pinned.nbytes) == ("pinned-base", 40 * MB - 1000)
    assert pinned.message.startswith(f"On {sick}: Dask counts 1 kB for 1 key of `head`")
    assert (leak.kind, leak.nbytes) == ("dask-unmanaged", 30 * MB)
    assert leak.holders == (ts.Holder("module", "plant"),)
    assert "plant.kept[0]['batch']" in str(workers)
    assert json.loads(json.dumps(workers.to_dict()))["memory"][sick]["managed_bytes"] == 1000

    workers[sick].save(tmp_path / "worker")
    snapshot = load(tmp_path / "worker")
    assert snapshot.why(snapshot.buffers[1]).paths[0].expression == "plant.kept[0]['batch']"
    assert snapshot.freed_by(ts.Holder("module", "plant")) == 30 * MB
    del view, whole


def test_the_figures_are_dasks_own_and_add_up(client, addresses):
    class Opaque:
        def __init__(self):
            self.weights = np.ones(5 * MB, "u1")

    first = addresses[0]
    base = compute(client, "base", first, lambda: np.ones(20 * MB, "u1"))
    held = [
        compute(client, "transpose", first, lambda array: array.T, base),
        compute(client, "half", first, lambda array: array[: 10 * MB], base),
        compute(client, "opaque", first, Opaque),
        compute(client, "words", first, lambda: ["word"] * 1000),
        compute(client, "kept", first, lambda: np.ones(3 * MB, "u1")),
    ]
    execute(client, "import plant; plant.kept.append(worker.data['kept'])", first)

    workers = snapshot_workers(client)
    memory = workers.memory[first]
    assert memory.managed_bytes == client.run(lambda dask_worker: dask_worker.state.nbytes)[first]
    assert memory.overcounted_bytes == pytest.approx(30 * MB, abs=1000)
    assert memory.missed_bytes == pytest.approx(5 * MB, abs=1000)
    assert memory.resident_bytes == (
        memory.managed_bytes
        - memory.overcounted_bytes
        + memory.missed_bytes
        + memory.elsewhere_bytes
        + memory.allocator_free_bytes
        + memory.other_bytes
    )
    assert (
        "3 keys of `base`, `half` and `transpose`" in finding_of(workers, "dask-overcount").message
    )
    assert "`opaque`" in finding_of(workers, "dask-undercount").message
    assert "`plant.kept[0]` keeps 3 MB" in finding_of(workers, "dask-also-held").message
    assert len(workers.findings) == 3
    del held


def test_spilled_data_is_neither_counted_nor_read_back(client, addresses):
    first = addresses[0]
    held = [compute(client, key, first, lambda: np.ones(4 * MB, "u1")) for key in "abc"]
    execute(client, "worker.data.evict()", first)
    assert snapshot_workers(client).memory[first].managed_bytes == 8 * MB
    assert client.run(lambda dask_worker: list(dask_worker.data.fast.order))[first] == ["b", "c"]
    del held


def test_like_findings_are_one_row(client, addresses):
    for count, address in enumerate(addresses, 1):
        source = f"import plant; plant.kept += [np.ones(2_000_000, 'u1') for _ in range({count})]"
        execute(client, source, address)
    workers = snapshot_workers(client)
    (finding,) = workers.findings
    assert finding.nbytes == 12 * MB
    assert finding.message.startswith(f"12 MB on 3 workers. On {addresses[2]}:")
    (row,) = (line for line in str(workers).splitlines() if "plant.kept" in line)
    assert row.split()[:5] == ["12", "MB", "3", "workers", "plant.kept[*]"]


def test_python_objects_are_named_too(client, addresses):
    execute(client, "import plant; plant.kept += map(str, range(300_000))", addresses[0])
    finding = finding_of(snapshot_workers(client), "dask-unmanaged")
    assert 15 * MB < finding.nbytes < 25 * MB
    assert "`plant.kept` keeps" in finding.message
    assert "(Python objects)" in finding.message


def test_what_was_sent_to_a_worker_and_what_was_put_on_it(client, addresses):
    first = addresses[0]
    execute(client, "worker.model = np.ones(5_000_000, 'u1')", first)
    held = compute(client, "total", first, np.sum, np.ones(2 * MB, "u1"))
    workers = snapshot_workers(client)
    execute(client, "del worker.model", first)
    put, sent = workers.findings
    assert put.holders == sent.holders == (ts.Holder("module", "distributed"),)
    assert "`get_worker().model` keeps 5 MB" in put.message
    assert put.message.endswith("delete it from the worker if your code put it there.")
    assert "`get_worker().state.tasks['total'].run_spec.args[0]` keeps 2 MB" in sent.message
    assert sent.message.endswith("load data inside tasks instead of sending it.")
    del held


def test_a_fix_runs_from_the_client(client):
    execute(client, "import plant; plant.kept += [np.ones(1_000_000, 'u1') for _ in range(12)]")
    finding = finding_of(snapshot_workers(client), "accumulation")
    assert finding.nbytes == 36 * MB
    exec(finding.fix, {"client": client})
    assert snapshot_workers(client).findings == ()


def test_dasks_data_has_one_holder(client, addresses):
    held = compute(client, ("chunk", 3), addresses[0], lambda: np.ones(9 * MB, "u1"))
    snapshot = snapshot_workers(client)[addresses[0]]
    (path,) = snapshot.why(snapshot.buffers[0]).paths
    assert str(path.holder) == "module distributed"
    assert path.expression == f"get_worker().data[{held.key!r}]"


def test_the_magic(client, addresses, notebook):
    execute(client, "import plant; plant.kept.append(np.ones(7_000_000, 'u1'))", addresses[1])
    notebook.run(f"import distributed; client = distributed.Client({client.scheduler.address!r})")
    output = notebook.run("%mem --dask client --top 2")
    assert "on 3 workers" in output.text
    assert "and 1 smaller worker" in output.text
    assert "<code>plant.kept[0]</code>" in output.html
    for line, message in [
        ("--dask clint", "There is no variable named 'clint'. Did you mean 'client'?"),
        ("--dask np", "Expected a distributed.Client, not module."),
        ("--timeout 5", "--timeout goes with --dask or --pid."),
    ]:
        assert notebook.run(f"%mem {line}").stderr == f"%mem: {message}\n"
    assert (
        notebook.run("client.close()\n%mem --dask client").stderr == "%mem: The client is closed.\n"
    )


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "5s", None])
def test_a_bad_timeout(timeout):
    with pytest.raises(ts.Error, match="timeout must be"):
        snapshot_workers(None, timeout=timeout)


def replace_capture(client, address, statement):
    """Have the worker run a statement in the middle of its next query."""
    source = f"""
import tensorscope.api.remote as remote
def once(worker, original=remote.capture_worker):
    remote.capture_worker = original
    {statement}
    return original(worker)
remote.capture_worker = once
"""
    execute(client, source, address)


def test_a_worker_without_the_package_becomes_a_note(client, addresses):
    hide = """
import plant
plant.hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if "tensorscope" in name}
sys.modules["tensorscope"] = None
"""
    execute(client, hide, addresses[0])
    workers = snapshot_workers(client)
    execute(client, "import plant; del sys.modules['tensorscope']", addresses[0])
    execute(client, "import plant; sys.modules.update(plant.hidden)", addresses[0])
    assert list(workers) == addresses[1:]
    assert workers.notes == (
        f"Worker {addresses[0]} cannot import tensorscope; install the client's version there.",
    )


def test_a_slow_worker_becomes_a_note(client, addresses, tmp_path):
    slow, *healthy = addresses
    release = tmp_path / "release"
    replace_capture(client, slow, f"while not os.path.exists({str(release)!r}): time.sleep(0.05)")
    try:
        for timeout in (2, 8, 32):  # for as long as the others need on this machine
            with contextlib.suppress(ts.Error):  # So may the scheduler.
                if list(workers := snapshot_workers(client, timeout=timeout)) == healthy:
                    break
    finally:
        release.touch()
    assert list(workers) == healthy
    assert workers.notes == (f"Worker {slow} did not answer within {timeout} s.",)


def test_a_dying_worker_becomes_a_note(client, addresses):
    doomed, *healthy = addresses
    replace_capture(client, doomed, "os.kill(os.getpid(), 9)")
    workers = snapshot_workers(client)
    assert list(workers) == healthy
    assert workers[healthy[0]].resident_bytes > 0
    assert workers.notes == (f"Worker {doomed} died or lost its connection.",)
