"""What only a real install shows. `make test-on-wheel` runs these, away from the checkout."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import tensorscope as ts

PROJECT = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent

pytestmark = pytest.mark.skipif(
    Path(ts.__file__).is_relative_to(PROJECT / "tensorscope"), reason="this is the checkout"
)


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_command_line(tmp_path):
    notebook = PROJECT / "notebooks/demo.ipynb"
    report = call(PROGRAMS / "tensorscope", "run", "--json", notebook, cwd=tmp_path)
    largest = json.loads(report.stdout)["findings"][0]
    assert (largest["nbytes"], largest["fix"]) == (200_000_000 - 80, "head = head.copy()")


def test_pytest_finds_the_plugin_and_each_check_works(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import numpy as np, pytest\n"
        "kept = []\n"
        "@pytest.mark.tensorscope_no_leaks\n"
        "def test_leaks(): kept.append(np.ones(10**6))\n"
        "@pytest.mark.tensorscope_peak('1 MB')\n"
        "def test_peak(): np.ones(10**6)\n"
        "def test_kept(expect_freed): kept.append(np.ones(9)); expect_freed(kept[-1])\n"
        "@pytest.mark.tensorscope_guard\n"
        "def test_guarded(): np.ones(9)\n"
        "@pytest.mark.tensorscope_no_leaks\n"
        "@pytest.mark.tensorscope_peak('10 MB')\n"
        "def test_sound(expect_freed): expect_freed(np.ones(10**6))\n"
    )
    command = [PROGRAMS / "pytest", "--strict-markers", "-q", "-rfp"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    outcomes = dict(map(reversed, re.findall(r"^([A-Z]+) test_it.py::test_(\w+)", printed, re.M)))
    has_guard = find_spec("tensorscope._native.linux.guard.watch") is not None
    assert outcomes.pop("guarded", "SKIPPED") == ("PASSED" if has_guard else "SKIPPED")
    assert outcomes == {"leaks": "FAILED", "peak": "FAILED", "kept": "FAILED", "sound": "PASSED"}
    assert "Error" not in printed


def test_jupyterlab_has_the_extension(tmp_path):
    pytest.importorskip("jupyterlab")
    listing = call(PROGRAMS / "jupyter-labextension", "list", cwd=tmp_path)
    assert re.search(r"tensorscope-lab v\S+ \S*enabled\S* \S*OK", listing.stdout + listing.stderr)


def test_it_has_its_widgets_types_and_declarations():
    assert str(ts.snapshot().widget()) == "ResultWidget(live=False)"
    assert Path(ts.__file__).with_name("py.typed").exists()
    assert any(Path(ts.get_include()).rglob("tensorscope_count.h"))
