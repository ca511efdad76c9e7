"""The oldest JupyterLab that the project names, and the newest, must accept the built extension."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def oldest_lab():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    (floor,) = (each for each in project["optional-dependencies"]["lab"] if "jupyterlab" in each)
    return floor.replace(">=", "==")


@pytest.mark.parametrize(("name", "wanted"), [("oldest", oldest_lab()), ("newest", "jupyterlab")])
def test_jupyterlab_lists_the_extension_as_compatible(name, wanted, tmp_path):
    prefix = CHECKOUT / "build" / f"lab-{name}"
    if not (prefix / "bin" / "pip").exists():
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
    subprocess.run([prefix / "bin" / "pip", "install", "--quiet", "--upgrade", wanted], check=True)
    shutil.copytree(CHECKOUT / "labextension/dist", tmp_path / "labextensions/tensorscope-lab")

    listing = subprocess.check_output(
        [prefix / "bin" / "jupyter-labextension", "list", "--verbose"],
        env=os.environ | {"JUPYTER_PATH": str(tmp_path), "JUPYTER_DATA_DIR": str(tmp_path)},
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(listing)
    assert re.search(r"tensorscope-lab v\S+ \S*enabled\S* \S*OK", listing)
    assert "not compatible" not in listing
