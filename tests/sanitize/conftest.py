import importlib.util
import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).parent
IS_LINUX_BUILD = importlib.util.find_spec("tensorscope._native.linux.guard.watch") is not None


@pytest.fixture(autouse=True)
def _needs_linux_code(request):
    if not IS_LINUX_BUILD and request.path.name != "test_portable.py":
        pytest.skip("guards and audits are left out of the portable build")


@pytest.fixture(scope="session")
def extensions(tmp_path_factory):
    """A folder with this folder's C files, compiled."""
    if not IS_LINUX_BUILD:
        pytest.skip("guards and audits are left out of the portable build")
    folder = tmp_path_factory.mktemp("extensions")
    flags = ["-O2", "-shared", "-fPIC", "-pthread", f"-I{sysconfig.get_path('include')}"]
    for source in HERE.glob("*.c"):
        subprocess.run(["cc", *flags, source, "-o", folder / f"{source.stem}.so"], check=True)
    return folder


def load(folder, name):
    spec = importlib.util.spec_from_file_location(name, folder / f"{name}.so")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def faulty(extensions):
    return load(extensions, "faulty")


@pytest.fixture(scope="session")
def awkward(extensions):
    return load(extensions, "awkward")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def here():
    """The number of the line that calls it."""
    return lambda: sys._getframe(1).f_lineno


@pytest.fixture
def run_script(tmp_path, extensions):
    """Runs source in a new interpreter that can import the extensions, and returns its end."""

    def run(source, *flags):
        script = tmp_path / "script.py"
        prelude = "from tensorscope import audit, guard\n"
        script.write_text(prelude + textwrap.dedent(source))
        environment = {**os.environ, "PYTHONPATH": str(extensions)}
        command = [sys.executable, *flags, script]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=120, env=environment, cwd=tmp_path
        )

    return run
