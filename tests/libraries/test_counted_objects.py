"""ts.Tensor and its kin in snapshots."""

import ctypes
import gc
import sys

import pytest
from looking import holders_of, only_buffer

import tensorscope as ts

SIZE = 1_234_576
PRELUDE = f"import numpy as np, tensorscope as ts\nt = ts.Tensor.zeros({SIZE}, 'uint8')\n"


@pytest.mark.parametrize(
    ("source", "holders"),
    [
        ("", ["t"]),
        ("x = t.share()", ["t", "x"]),
        ("x = t[5:9]; del t", ["x"]),
        ("x = t.donate()", ["x"]),
        ("x = t.borrow()", ["t"]),
        ("x = t.buffer", ["t"]),
        ("x = t.buffer.slice(0, 8); t.release()", ["x"]),
        ("x = np.asarray(t); t.release()", ["x"]),
        ("x = np.from_dlpack(t); t.release()", ["x"]),
        ("x = t.__dlpack__(); t.release()", ["x"]),
        (f"del t; x = ts.Buffer({SIZE})", ["x"]),
        (f"del t; x = ts.Tensor.wrap(ts.Buffer({SIZE}))", ["x"]),
        (f"del t; x = ts.Tensor.wrap(np.zeros({SIZE}, 'u1')[:4])", ["x"]),
        (f"del t; x = ts.Buffer.wrap(bytearray({SIZE}))", ["x"]),
        (f"del t; x = ts.Tensor.wrap(np.zeros({SIZE}, 'u1')[:4].__dlpack__())", ["x"]),
    ],
)
def test_holders_follow_the_count(run, source, holders):
    namespace = run(PRELUDE + source)
    assert holders_of(namespace, SIZE) == holders
    snapshot = ts.snapshot(namespace)
    assert snapshot.freed_by(*holders) == SIZE
    for name in holders:
        del namespace[name]
    gc.collect()
    assert SIZE not in [buffer.nbytes for buffer in ts.snapshot(namespace).buffers[:50]]


@pytest.mark.parametrize(
    "source",
    ["x = torch.from_dlpack(t); t.release()", "x = ts.Tensor.wrap(torch.from_dlpack(t)); del t"],
)
def test_memory_is_followed_through_torch(run, source):
    pytest.importorskip("torch")
    assert holders_of(run(f"{PRELUDE}import torch\n{source}"), SIZE) == ["x"]


def test_why_tells_borrowers_from_owners(run):
    answer = ts.why("t", namespace=run(PRELUDE + "owner = t.share(); borrower = t.borrow()"))
    assert [path.expression for path in answer.paths] == ["t.buffer", "owner.buffer"]
    assert [path.expression for path in answer.borrowers] == ["borrower.buffer"]
    assert "borrows it, and holds nothing" in str(answer)


def test_an_unmatched_incref_is_native_and_traced_to_its_line(run):
    namespace = run(PRELUDE + "t.buffer.incref()\naddress = id(t.buffer)\ndel t")
    snapshot, found = only_buffer(namespace, SIZE)
    assert found.holders == (ts.Holder("native", "native"),)
    (finding,) = (each for each in snapshot.findings if each.kind == "native-reference")
    assert "Buffer with 1 unmatched incref from <string> line 3" in finding.message
    ctypes.cast(namespace["address"], ctypes.py_object).value.decref()


def test_refs_shows_counters_and_history(run):
    namespace = run("""
        import tensorscope as ts
        with ts.record_history():
            t = ts.Tensor.zeros(4, "uint8")
            shared, borrowed = t.share(), t.borrow()
    """)
    answer = ts.refs("t", namespace=namespace)
    assert (answer.native_counts["refcount"], answer.native_counts["borrows"]) == (2, 1)
    shares = [event for event in answer.history if event.what.startswith("share")]
    assert [(event.refcount, event.site.line) for event in shares] == [(2, 5)]
    assert "<string> line 5" in str(answer)
    assert answer.to_dict()["history"][0]["gil_held"] is True


def test_tracking_gives_a_tensor_its_line():
    with ts.track():
        namespace, line = {"t": ts.Tensor.zeros(SIZE, "uint8")}, sys._getframe().f_lineno
        _, buffer = only_buffer(namespace, SIZE)
    assert (buffer.library, buffer.site.line) == ("tensorscope", line)
