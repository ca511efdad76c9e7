import base64
import io
import zipfile
from pathlib import Path

import pytest

import tensorscope as ts
from tensorscope.model import archive

SESSION = """
import functools, types
import numpy as np

head = np.ones(1_000_000)[:10]
history = [np.ones(100_000) for _ in range(12)]
shared = np.zeros(500_000)
données = {"clé <b>": shared, ("x", 1): shared[5:], "\\ud800": np.ones(1000)}
model = types.SimpleNamespace(weight=shared, layers=[np.ones(200_000)])
words = [str(number) for number in range(50_000)]

@functools.cache
def features(size):
    return np.ones(size)

features(300_000)
"""


@pytest.fixture
def live(run):
    with ts.track():
        exec(compile(SESSION, "session.py", "exec"), run())
        return ts.snapshot(run())


@pytest.fixture
def saved(live, tmp_path):
    live.save(tmp_path / "saved.tensorscope")
    return tmp_path / "saved.tensorscope"


@pytest.fixture
def snapshot(version_1):
    """Where any will do."""
    return ts.Snapshot(archive.from_bytes(version_1, "version 1"))


@pytest.fixture
def version_1():
    return base64.b64decode(Path(__file__).with_name("version-1.base64").read_bytes())


@pytest.fixture
def members(version_1):
    with zipfile.ZipFile(io.BytesIO(version_1)) as file:
        return {name: file.read(name) for name in file.namelist()}


@pytest.fixture
def zipped():
    """A sound ZIP archive of any members, so that damage gets past the checksums."""

    def pack(members, method=zipfile.ZIP_STORED):
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w", method) as file:
            for name, content in members.items():
                file.writestr(name, content)
        return stream.getvalue()

    return pack


@pytest.fixture
def answers():
    """Everything that a snapshot can be asked, in a form that can be compared."""

    def ask(snapshot):
        names = [name for name, variable in snapshot.variables.items() if variable.held_bytes]
        targets = [*names, *snapshot.buffers[:5]]
        return {
            "text": str(snapshot),
            "html": snapshot._repr_html_(),
            "dict": snapshot.to_dict(),
            "why": [(str(why), why.to_dict()) for why in map(snapshot.why, targets)],
            "freed": [snapshot.freed_by(*names[:count]) for count in range(len(names) + 1)],
        }

    return ask
