"""What a release would publish: which wheels, and whether this system's can be made portable."""

import itertools
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

CHECKOUT = Path(__file__).parents[2]
# auditwheel looks for patchelf there.
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def call(*command, cwd=CHECKOUT):
    environment = os.environ | {"PATH": PATH, "TENSORSCOPE_FRONT_END": "1"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("system", "platforms"),
    [
        ("linux", ["manylinux_x86_64", "manylinux_aarch64"]),
        ("macos", ["macosx_arm64", "macosx_x86_64"]),
        ("windows", ["win_amd64"]),
    ],
)
def test_cibuildwheel_builds_for_every_supported_python(system, platforms):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    supported = SpecifierSet(project["requires-python"]).filter(f"3.{n}" for n in range(100))
    wanted = itertools.product((version.replace(".", "") for version in supported), platforms)
    listed = call(
        sys.executable, "-m", "cibuildwheel", "--print-build-identifiers", "--platform", system
    )
    assert set(listed.split()) == {f"cp{version}-{platform}" for version, platform in wanted}


def test_the_repaired_wheel_works(tmp_path):
    pip = [sys.executable, "-m", "pip"]
    call(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, ".")
    (built,) = tmp_path.glob("*.whl")
    call(sys.executable, "-m", "auditwheel", "repair", built, cwd=tmp_path)
    (repaired,) = tmp_path.glob("wheelhouse/*manylinux*.whl")
    print(repaired.name)

    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    call("env/bin/pip", "install", repaired, cwd=tmp_path)
    print(call("env/bin/python", CHECKOUT / "tests/package/smoke.py", cwd=tmp_path))
