import json
import os
import subprocess
import sys
import textwrap
from typing import NamedTuple

import pytest

from tensorscope.frontends.cli import main


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def data(self):
        return json.loads(self.stdout)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))


@pytest.fixture
def command():
    """Runs `tensorscope` in a process of its own."""

    def run(*arguments, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "tensorscope", *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, "PYTHONIOENCODING": "utf-8", **environment},
            timeout=180,
        )
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def call(capsys):
    """Runs it in this process, which is quicker, where no program will run."""
    return lambda *arguments: Outcome(main(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return name

    return write
