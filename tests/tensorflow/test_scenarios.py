"""The recorded scenarios. The slow tests give each a fresh process, and measure it."""

import gc
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import tensorscope as ts

HERE = Path(__file__).parent
FILES = [HERE / "holders.toml", HERE / "inplace.toml"]
HOLDERS, WRITES = (tomllib.loads(file.read_text())["case"] for file in FILES)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts read /proc")


def passes(script, *arguments):
    command = [sys.executable, HERE.parent / "cases" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("case", HOLDERS, ids=lambda case: case["name"])
def test_the_holders(run, case):
    namespace = run("\n".join(case["cells"]))
    gc.collect()
    snapshot = ts.snapshot(namespace, deep=False)
    buffer = snapshot.buffers[0]
    assert (buffer.nbytes, buffer.exact) == (case["bytes"], True)
    assert sorted(map(str, buffer.holders)) == case["holders"]
    assert snapshot.freed_by(*buffer.holders) >= case["bytes"]


@pytest.mark.parametrize("case", WRITES, ids=lambda case: case["name"])
def test_a_write(run, case):
    answer = ts.inplace(case["write"], namespace=run("\n".join(case["cells"])))
    assert answer.verdict == case["verdict"], answer
    assert sorted({str(each.holder) for each in answer.affected} - {"x"}) == case["affected"]


@pytest.mark.slow
def test_each_holds_when_it_is_really_deleted_or_written():
    assert "cases hold" in passes("verify.py", *(f"--file={file}" for file in FILES))


@pytest.mark.slow
def test_what_a_snapshot_promises_is_really_freed():
    assert " 0 declined" in passes("score.py", FILES[0])
