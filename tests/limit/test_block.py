"""`with ts.limit()`, each time in a process of its own."""

import textwrap

import pytest
from looking import in_new_process

START = """
import os, resource, sys, threading, time, numpy as np, psutil, tensorscope as ts
def above(megabytes): return psutil.Process().memory_info().rss + megabytes * 10**6
def first_line(error): return str(error).splitlines()[0]
"""


def printed(source):
    return in_new_process(START + textwrap.dedent(source))


def test_a_refusal_can_be_caught_and_nothing_stays_afterwards(records):
    assert (
        printed("""
        threads = psutil.Process().num_threads()
        with ts.limit(above(200)):
            for count in (10**10, 10**9, 10**6):
                try: batch = np.ones(count); break
                except MemoryError as error: assert "asked for" in str(error), error
        print(batch.size == 10**6, psutil.Process().num_threads() - threads,
              int(np.ones(4 * 10**7)[0]), sys.gettrace())
    """)
        == "True 0 1 None"
    )
    assert [*records.iterdir()] == []


def test_the_thread_that_grows_is_the_one_that_is_stopped():
    assert "was stopped" in printed("""
        from concurrent.futures import ThreadPoolExecutor
        def grow():
            kept = []
            while True: kept.append([len(kept)])
        with ts.limit(above(150)), ThreadPoolExecutor() as pool:
            print(first_line(pool.submit(grow).exception()))
    """)


@pytest.mark.parametrize(("kind", "figure"), [("AS", "vms"), ("DATA", "data")])
def test_rlimits_are_found_and_leave_room_for_the_error(kind, figure):
    assert "(ulimit -" in printed(f"""
        limit = psutil.Process().memory_info().{figure} + 500 * 10**6
        resource.setrlimit(resource.RLIMIT_{kind}, (limit, -1))
        assert ts.snapshot().limit_bytes == limit
        kept = []
        try:
            with ts.limit():
                while True: kept.append(str(len(kept)) * 20)
        except MemoryError as error:
            assert "del kept" in str(error), error
            print(first_line(error))
    """)


def test_other_processes_in_the_group_count_and_its_cache_does_not(tmp_path):
    (tmp_path / "mountinfo").write_text(f"2 1 0:2 / {tmp_path} rw - cgroup2 cgroup2 rw\n")
    (tmp_path / "cgroup").write_text("0::/\n")
    (tmp_path / "memory.max").write_text("4000000000\n")
    (tmp_path / "memory.current").write_text("3990000000\n")
    (tmp_path / "memory.stat").write_text("inactive_file 100000000\nactive_file 90000000\n")
    message = printed(f"""
        import pathlib, tensorscope.capture.cgroups as cgroups
        cgroups._PROC = pathlib.Path({str(tmp_path)!r})
        with ts.limit():
            np.ones(5 * 10**6)
            try: np.ones(3 * 10**7)
            except MemoryError as error: print(first_line(error))
    """)
    assert message.endswith(
        "240 MB, and was stopped with 200 MB left of the container's or job's limit of 4 GB."
    )


def test_it_works_beside_a_tracer_tracemalloc_a_fork_and_another_limit():
    assert (
        printed("""
        import tracemalloc
        events, stops = [], 0
        def tracer(frame, event, argument): events.append(event)
        def refused():
            try: b"x" * 10**9
            except MemoryError as error: return "asked for 1 GB" in str(error)
        sys.settrace(tracer)
        with ts.limit("100GB"):
            tracemalloc.start()
            with ts.limit(above(200)): stops += refused()
        tracemalloc.stop()
        tracemalloc.start()
        with ts.limit(above(200)): tracemalloc.stop()
        with ts.limit(above(200)):
            stops += refused()
            if not (child := os.fork()):
                with ts.limit(above(200)): os._exit(not refused())
            stops += refused()
        print(stops, sys.gettrace() is tracer, os.waitpid(child, 0)[1])
    """)
        == "3 True 0"
    )


def test_training_under_the_limit_is_identical():
    pytest.importorskip("torch")
    assert (
        printed("""
        import torch, torch.nn as nn
        def train():
            torch.manual_seed(0)
            model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 1))
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(150):
                optimizer.zero_grad(); model(torch.randn(1024, 256)).square().mean().backward()
                optimizer.step()
            return torch.cat([each.flatten() for each in model.parameters()])
        plain = train()
        with ts.limit(above(100)): print(torch.equal(plain, train()))
    """)
        == "True"
    )


@pytest.mark.parametrize(
    "statement",
    [
        "items = [0] * 200; items *= 10**6",
        "data = bytearray(1000); data *= 10**6",
        "ThreadPoolExecutor().submit(np.ones, 10**8).result()",
    ],
)
def test_other_ways_to_ask_for_much_at_once(statement):
    assert "asked for" in printed(f"""
        from concurrent.futures import ThreadPoolExecutor
        with ts.limit(above(200)):
            try: {statement}
            except MemoryError as error: print(first_line(error))
    """)


def test_a_thread_whose_allocations_no_hook_sees_is_stopped_in_turn():
    assert (
        printed("""
        import sqlite3
        def grow():
            table = sqlite3.connect(":memory:"); table.execute("create table t (x)")
            try:
                for _ in range(1500): table.execute("insert into t values (zeroblob(500000))")
            except MemoryError: print(above(0) < limit)
        with ts.limit(limit := above(200)):
            try:
                (thread := threading.Thread(target=grow)).start(); thread.join()
            except MemoryError:
                os.system("sleep 1")
    """)
        == "True"
    )


def test_starting_programs_is_not_growth():
    assert (
        printed("""
        import subprocess
        held = np.ones(5 * 10**7)
        with ts.limit(above(200)):
            for _ in range(1500): subprocess.run(["true"])
        print("done")
    """)
        == "done"
    )


def test_batches_that_are_kept_unread_count():
    pytest.importorskip("torch")
    assert (
        printed("""
        import torch
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 200
            def __getitem__(self, index): time.sleep(0.01); return torch.ones(10**6)
        kept = []
        loader = torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context="fork")
        with ts.limit(above(300)):
            try:
                for batch in loader: kept.append(batch)
            except MemoryError: print(len(kept) * 4 < 300)
    """)
        == "True"
    )
