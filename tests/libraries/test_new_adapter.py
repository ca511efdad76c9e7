"""The adapter on the architecture page is all that its library needs, with one line to list it."""

import re
import runpy
import sys
import types
from pathlib import Path

import pytest

import tensorscope as ts
from tensorscope.adapters.registry import LIBRARIES

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the example loads libc")


@pytest.fixture
def namespace(run, tmp_path, monkeypatch):
    library, adapter = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.S)
    (tmp_path / "adapter.py").write_text(adapter)
    monkeypatch.setitem(LIBRARIES, "slabs", runpy.run_path(tmp_path / "adapter.py")["LIBRARY"])
    monkeypatch.setitem(sys.modules, "slabs", types.ModuleType("slabs"))
    exec(library, vars(sys.modules["slabs"]))
    return run(
        "import slabs; x = slabs.Slab(5_000_000); kept = [slabs.Slab(2_000_000)]; y = kept[0]"
    )


def test_its_buffers_have_holders(namespace):
    snapshot = ts.snapshot(namespace)
    assert (snapshot.freed_by("x"), snapshot.freed_by("y")) == (5_000_000, 0)
    assert [path.expression for path in snapshot.why("y").paths] == ["y", "kept[0]"]
    assert "slab[5000000]" in str(snapshot)


def test_its_writes_have_verdicts(namespace):
    assert ts.inplace("x.wipe()", namespace=namespace).verdict == "safe"
    answer = ts.inplace("y.wipe()", namespace=namespace)
    assert (answer.verdict, answer.affected[0].expression) == ("shared", "kept[0]")


@pytest.mark.parametrize("statement", ["x.wipe()", "x"])
def test_what_it_raises_is_a_note_and_never_safe(namespace, statement):
    del namespace["x"].nbytes
    answer = ts.inplace(statement, namespace=namespace)
    assert answer.verdict == "unknown"
    assert any("slabs" in note and "KeyError" in note for note in answer.notes)
    assert ts.snapshot(namespace).freed_by("kept", "y") == 2_000_000
