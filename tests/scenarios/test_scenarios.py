"""The recorded scenarios, each scored in a fresh process by tests/cases/score.py."""

import functools
import subprocess
import sys
import tomllib
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest

CASES = Path(__file__).parent.parent / "cases"
HEAVY = ("torch", "jax", "pandas")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scorer reads /proc")


@functools.cache
def scores(library):
    command = [sys.executable, CASES / "score.py", "--with", library]
    return subprocess.run(command, capture_output=True, text=True, timeout=900).stdout


@functools.cache
def has_old_libraries():
    recorded_with = {"ipython": 9, "pandas": 3}
    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    return any(
        int(installed[name].partition(".")[0]) < major
        for name, major in recorded_with.items()
        if name in installed
    )


def holds_without_tensorscope(case):
    command = [sys.executable, CASES / "verify.py", case["name"]]
    return subprocess.run(command, capture_output=True, timeout=300).returncode == 0


def cases_of(file_name):
    cases = tomllib.loads((CASES / file_name).read_text())["case"]
    return [pytest.param(case, id=case["name"]) for case in cases]


@pytest.mark.parametrize("case", cases_of("holders.toml") + cases_of("inplace.toml"))
def test_scenario(case):
    if missing := [name for name in case["needs"] if not find_spec(name.partition(".")[0])]:
        pytest.skip(f"needs {missing}")
    if has_old_libraries() and not holds_without_tensorscope(case):
        pytest.skip("the recorded outcome is not what these versions do")
    output = scores(next((name for name in HEAVY if name in case["needs"]), "none"))
    before, found, after = output.partition(f" {case['name']}: ")
    assert found, output
    assert before.rpartition("\n")[2].strip() == "ok", after[:2000]
    assert not after.startswith("declined")
