"""References, buffers and crashes under audit."""

import ctypes
import functools
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import tensorscope as ts
from tensorscope import audit, guard

X = np.ones(1000)


def kinds(report):
    return [finding.kind for finding in report.findings]


def ignore(*args):
    return None


def fail(*args):
    raise KeyError


def test_a_leak_on_the_success_path(faulty):
    before = sys.getrefcount(X)
    (finding,) = audit(faulty.nbytes_buggy, (X,)).findings
    assert (finding.kind, finding.nbytes) == ("leaked-reference", X.nbytes)
    assert "1 reference to `args[0]` (ndarray) per call, with no fault injected" in finding.message
    after = sys.getrefcount(X)
    assert after == before


def test_leaks_on_the_error_paths(faulty):
    report = audit(faulty.apply_buggy, (X, ignore))
    callback, allocation = report.findings
    assert kinds(report) == ["leaked-reference"] * 2
    assert "make `ignore` raise RuntimeError on call 1" in callback.message
    assert "fail the request for 256 B by `apply_buggy` in faulty.so" in allocation.message


def test_a_call_that_raises_by_itself(faulty):
    (finding,) = audit(faulty.apply_buggy, (X, fail)).findings
    assert "when it raises KeyError by itself" in finding.message
    assert audit(faulty.apply_fixed, (X, fail)).findings == ()


def test_an_over_release_and_a_crash(faulty):
    report = audit(faulty.open_reader_buggy, (X, ignore))
    assert kinds(report) == ["over-release", "crash"]
    assert "releases 1 reference to `args[0]`" in report.findings[0].message
    assert "SIGSEGV at `reader_dealloc_buggy` in faulty.so" in report.findings[1].message
    assert report.complete
    assert json.loads(json.dumps(report.to_dict()))["findings"][1]["kind"] == "crash"


@pytest.mark.parametrize("name", ["nbytes_fixed", "apply_fixed", "open_reader_fixed"])
def test_the_fixed_functions_are_silent(faulty, name):
    report = audit(getattr(faulty, name), (X,) if name == "nbytes_fixed" else (X, ignore))
    assert (report.findings, report.elsewhere, report.complete) == ((), (), True)
    assert "ran many times" in str(report)
    assert "effects on files" in str(report)


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("wrapper", ["lambda", "partial", "keyword"])
def test_the_call_may_be_wrapped(faulty, wrapper, is_fixed):
    apply = faulty.apply_fixed if is_fixed else faulty.apply_buggy
    if wrapper == "lambda":
        report = audit(lambda: apply(X, lambda value: None))
    elif wrapper == "partial":
        report = audit(functools.partial(apply, X), (ignore,))
    else:
        report = audit(lambda *, batch: apply(batch["x"], ignore), (), {"batch": {"x": X.copy()}})
    assert kinds(report) == ([] if is_fixed else ["leaked-reference"] * 2)
    label = {"lambda": "`X`", "partial": "`partial.args[0]`", "keyword": "`batch['x']`"}[wrapper]
    assert all(label in finding.message for finding in report.findings)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_variable_may_be_named_indirectly(faulty, is_fixed):
    nbytes = faulty.nbytes_fixed if is_fixed else faulty.nbytes_buggy

    def helper():
        return nbytes(X)

    for function in (
        lambda: [nbytes(X) for _ in range(1)],
        lambda: helper(),
        np.errstate(all="ignore")(helper),
    ):
        report = audit(function)
        assert kinds(report) == ([] if is_fixed else ["leaked-reference"])
        assert all("1 reference to `X`" in finding.message for finding in report.findings)


def test_memory_from_malloc(awkward):
    (finding,) = audit(awkward.with_scratch, (ignore, False)).findings
    assert (finding.kind, finding.nbytes) == ("leaked-buffer", 5000)
    assert audit(awkward.with_scratch, (ignore, True)).findings == ()
    (finding,) = audit(awkward.trust_malloc).findings
    assert "SIGSEGV at `trust_malloc`" in finding.message


def test_a_missing_exception_is_no_crash(awkward):
    report = audit(awkward.fail_silently)
    assert (report.findings, report.paths) == ((), 2)


@pytest.mark.parametrize("library", ["numpy", "torch", "tensorscope"])
def test_a_leaked_buffer(awkward, library):
    module = pytest.importorskip(library)
    make = functools.partial(ts.Tensor.zeros, dtype="uint8")
    if module is not ts:
        make = functools.partial(module.zeros, dtype=module.uint8)
    (finding,) = audit(awkward.forget_result, (lambda: make((3000,)),)).findings
    assert (finding.kind, finding.nbytes) == ("leaked-buffer", 3000)


def test_a_generator_is_replayed_for_each_call(awkward):
    items = (number for number in range(3))
    (finding,) = audit(awkward.drain, (items, False)).findings
    assert finding.kind == "leaked-reference"
    assert "the iteration of `args[0]` raises" in finding.message
    report = audit(awkward.drain, (items, True))
    assert report.findings == ()
    assert report.paths >= 1 + 2 * 4
    assert list(items) == [0, 1, 2]


def test_counts_that_are_not_pythons(torch):
    def forget_capsule(tensor):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(torch.utils.dlpack.to_dlpack(tensor)))

    report = audit(forget_capsule, (torch.ones(3),))
    assert kinds(report) == ["leaked-reference"]
    assert "of `tensor`" in report.findings[0].message
    report = audit(lambda t: t.buffer.incref(), (ts.Tensor.zeros((3,), "uint8"),))
    assert "1 reference to the buffer of `t`" in report.findings[0].message


def test_storing_where_the_caller_asked_is_no_leak(faulty):
    seen = []
    assert audit(faulty.apply_fixed, (X, seen.append)).findings == ()
    assert audit(faulty.apply_fixed, (X, lambda x: seen.append(x + 1))).findings == ()
    assert audit(list.pop, ([X] * 1000,)).findings == ()
    (finding,) = audit(lambda x: seen.append(x), (X,)).findings
    assert "ts.leaks" in finding.message


def test_a_fault_in_another_library_is_kept_apart():
    def careless(x):
        descriptor = os.open(os.devnull, os.O_RDONLY)
        x + x
        os.close(descriptor)

    report = audit(careless, (X,))
    assert report.findings == ()
    assert "inside another library, _multiarray_umath" in report.elsewhere[0].message
    assert "another library, which may be to blame" in str(report)


def test_immortal_objects_are_not_auditable(faulty):
    report = audit(faulty.apply_buggy, (None, ignore))
    assert report.findings == ()
    assert any("not auditable: `args[0]`" in note for note in report.notes)


@pytest.mark.parametrize(
    ("function", "how"), [(os.abort, "SIGABRT"), (lambda: os._exit(3), "exit status 3")]
)
def test_a_call_that_always_dies(function, how):
    report = audit(function)
    assert (kinds(report), report.complete) == (["crash"], False)
    assert how in report.findings[0].message


def test_a_hang_leaves_no_process_behind(tmp_path, monkeypatch):
    def hang():
        stray = subprocess.Popen(["sleep", "600"], start_new_session=True)
        (tmp_path / "pids").write_text(f"{os.getpid()} {stray.pid}")
        (tmp_path / "ready").touch()
        time.sleep(600)

    # The clock of the audit stands still until the call has got that far.
    is_ready = (tmp_path / "ready").exists
    clock = SimpleNamespace(monotonic=lambda: 1000 * is_ready(), sleep=time.sleep)
    monkeypatch.setattr("tensorscope.sanitize.audit.child.time", clock)
    report = audit(hang)
    assert (report.findings, report.complete) == ((), False)
    assert "No verdict" in str(report)
    assert "hangs" in report.notes[0]
    child, stray = map(int, (tmp_path / "pids").read_text().split())
    assert not psutil.pid_exists(child)
    assert has_ended(stray)


def has_ended(pid):
    for _ in range(500):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.01)
    return False


def test_the_time_limit_says_what_is_untried(monkeypatch):
    monkeypatch.setattr(
        "tensorscope.sanitize.audit.runner._Audit._time_left",
        lambda self: 60 if self._progress.done < 5 else 0,
    )
    report = audit(lambda step: [step() for _ in range(10)], (ignore,))
    assert (report.findings, report.complete) == ((), False)
    assert f"left {1 + 2 * 10 - report.paths} faults untried" in report.notes[0]


def test_output_is_dropped_and_files_are_real(tmp_path, capfd):
    def noisy():
        print("noise")
        os.write(2, b"noise")
        with open(tmp_path / "log", "a") as log:
            log.write("x")

    assert audit(noisy).findings == ()
    assert capfd.readouterr() == ("", "")
    assert len((tmp_path / "log").read_text()) > 1


def test_inside_a_guard_and_while_tracking(faulty):
    with ts.track(min_bytes=0), guard():
        report = audit(faulty.apply_buggy, (np.ones(10), np.negative))
    assert kinds(report) == ["leaked-reference"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"function": 3}, "needs a function"),
        ({"args": X}, "must be a tuple"),
        ({"kwargs": {1: 2}}, "strings for keys"),
        ({"timeout": float("nan")}, "positive number"),
        ({"cleanup": 3}, "list of names"),
        ({"cleanup": ["close"]}, "named like"),
        ({"cleanup": ["NoSuchClass.close"]}, "no class named"),
        ({"cleanup": ["Popen.shut"]}, "no method named"),
        ({"cleanup": ["Path.cwd"]}, "no instance method"),
        ({"cleanup": ["Thread.daemon"]}, "no instance method"),
        ({"cleanup": ["generator.close"]}, "native"),
    ],
)
def test_bad_input(options, complaint):
    with pytest.raises(ts.Error, match=complaint):
        audit(**{"function": ignore, **options})


def test_an_object_that_a_callback_made_is_lost():
    def lose(make):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(make()))

    (finding,) = audit(lose, [lambda size=100_000: "x" * size]).findings
    assert (finding.kind, finding.nbytes) == ("leaked-object", pytest.approx(100_000, rel=0.02))
    assert "no fault" in finding.message


def test_an_object_that_a_module_keeps_is_not_lost(monkeypatch):
    monkeypatch.setattr(ctypes, "kept", [], raising=False)
    report = audit(lambda size=1000: ctypes.kept.append("x" * size))
    assert [finding.kind for finding in report.findings] == []


def test_a_write_to_a_read_only_argument_is_named(tmp_path):
    def clear(vectors):
        ctypes.memset(vectors.ctypes.data + 64, 0, 8)

    np.save(tmp_path / "vectors.npy", np.ones(100))
    (finding,) = audit(clear, [np.load(tmp_path / "vectors.npy", mmap_mode="r")]).findings
    assert "writes to `vectors`, which is read-only" in finding.message
