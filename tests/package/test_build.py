"""The build hook repeats no work."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import Cython
import pytest

HOOKS = Path(__file__).parents[2] / "cysrc"


def translate(project, *python_path):
    """Returns when the generated file was written."""
    subprocess.run(
        [sys.executable, "-c", "import hatch_build; hatch_build.translate(linux=False)"],
        cwd=project,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [HOOKS, *python_path]))},
        check=True,
    )
    [generated] = project.glob("build/**/tiny.c")
    return generated.stat().st_mtime_ns


def test_a_change_is_translated_and_a_fresh_install_of_cython_is_not(tmp_path):
    pytest.importorskip("hatchling")
    source = tmp_path / "cysrc" / "tiny.pyx"
    source.parent.mkdir()
    source.write_text("from libc.stdint cimport int64_t\n")
    first = translate(tmp_path)

    fresh = tmp_path / "fresh"
    shutil.copytree(Path(Cython.__file__).parent, fresh / "Cython", copy_function=shutil.copyfile)
    assert translate(tmp_path, fresh) == first

    source.write_text("from libc.stdint cimport int32_t\n")
    assert translate(tmp_path, fresh) > first
