import gc
import importlib
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from tensorscope import buffer_totals

BUILD_CLIENT = """
from setuptools import Extension, setup
from Cython.Build import cythonize

from tensorscope import get_include

extension = Extension("primitives_client", ["primitives_client.pyx"], include_dirs=[get_include()])
setup(ext_modules=cythonize(extension), script_args=["build_ext", "--inplace"])
"""


def run_in(folder, code):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=folder,
        env=os.environ | {"IPYTHONDIR": str(folder), "XDG_CACHE_HOME": str(folder)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="session")
def client_folder(tmp_path_factory):
    """Built outside the checkout, so that it sees only what the package ships."""
    folder = tmp_path_factory.mktemp("client")
    # For a system that has no compiler of its own.
    if built := os.environ.get("TENSORSCOPE_BUILT_CLIENT"):
        shutil.copy(built, folder)
        return folder
    shutil.copy(Path(__file__).with_name("client.pyx"), folder / "primitives_client.pyx")
    run_in(folder, BUILD_CLIENT)
    return folder


@pytest.fixture(scope="session")
def client(client_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(client_folder)
        return importlib.import_module("primitives_client")


@pytest.fixture
def run_python(client_folder):
    """Runs code in a new interpreter, which can import `primitives_client`."""
    return lambda code: run_in(client_folder, code)


@pytest.fixture
def eventually():
    """Waits for work that a thread without the GIL has deferred."""

    def wait(condition):
        deadline = time.monotonic() + 30
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.001)
        return condition()

    return wait


@pytest.fixture
def new_bytes():
    """The live bytes that the test has added so far."""
    if buffer_totals().live_bytes:
        gc.collect()
    before = buffer_totals().live_bytes
    return lambda: buffer_totals().live_bytes - before
