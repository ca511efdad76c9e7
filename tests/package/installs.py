"""Install the committed project as a stranger would, in new environments outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
# Nothing may lead back to the checkout, or change how the project is built.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTHON", "TENSORSCOPE", "JUPYTER"))
}


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder with an sdist of a clean clone, and the wheel made from that."""
    clone = tmp_path_factory.mktemp("clone")
    call("git", "clone", "--quiet", CHECKOUT, ".", cwd=clone)
    call(sys.executable, "-m", "build", cwd=clone)
    return clone / "dist"


@pytest.fixture(scope="module", params=["wheel", "sdist", "git"])
def folder(request, tmp_path_factory):
    """An empty folder, but for a new environment that has the project."""
    if request.param == "git":
        url = f"git+{CHECKOUT.as_uri()}"
    else:
        pattern = {"wheel": "*.whl", "sdist": "*.tar.gz"}[request.param]
        (url,) = (path.as_uri() for path in request.getfixturevalue("built").glob(pattern))
    folder = tmp_path_factory.mktemp(request.param)
    call(sys.executable, "-m", "venv", "env", cwd=folder)
    call("env/bin/pip", "install", url, "jupyterlab", cwd=folder)
    yield folder
    shutil.rmtree(folder)


def test_the_main_job(folder):
    shutil.copy(CHECKOUT / "notebooks/demo.ipynb", folder)
    report = call("env/bin/tensorscope", "run", "--json", "demo.ipynb", cwd=folder)
    largest = json.loads(report.stdout)["findings"][0]
    assert (largest["nbytes"], largest["fix"]) == (200_000_000 - 80, "head = head.copy()")


def test_jupyterlab_has_the_extension(folder):
    listing = call("env/bin/jupyter-labextension", "list", cwd=folder)
    assert re.search(r"tensorscope-lab v\S+ \S*enabled\S* \S*OK", listing.stdout + listing.stderr)


def test_it_has_its_widgets_types_and_declarations(folder):
    script = """if True:
        import pathlib, tensorscope as ts
        print(ts.snapshot().widget())
        package = pathlib.Path(ts.__file__).parent
        print(package.is_relative_to(pathlib.Path.cwd()), (package / "py.typed").exists())
        print(any(pathlib.Path(ts.get_include()).rglob("tensorscope_count.h")))
    """
    printed = call("env/bin/python", "-c", script, cwd=folder).stdout
    assert printed.split() == ["ResultWidget(live=False)", "True", "True", "True"]
