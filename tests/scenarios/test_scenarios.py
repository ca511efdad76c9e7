"""The recorded scenarios, each scored in a fresh process by tests/cases/score.py."""

import functools
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

CASES = Path(__file__).parent.parent / "cases"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scorer reads /proc")


@functools.cache
def scores(file_name):
    command = [sys.executable, CASES / "score.py", CASES / file_name]
    return subprocess.run(command, capture_output=True, text=True, timeout=900).stdout


def cases_of(file_name):
    cases = tomllib.loads((CASES / file_name).read_text())["case"]
    return [pytest.param(file_name, case, id=case["name"]) for case in cases]


@pytest.mark.parametrize(("file_name", "case"), cases_of("holders.toml") + cases_of("inplace.toml"))
def test_scenario(file_name, case):
    for module in case["needs"]:
        pytest.importorskip(module)
    before, found, after = scores(file_name).partition(f" {case['name']}: ")
    assert found, scores(file_name)
    assert before.rpartition("\n")[2].strip() == "ok", after[:2000]
    assert not after.startswith("declined")
