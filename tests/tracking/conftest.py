import importlib.util
import subprocess
import sys
import textwrap

import pytest

from tensorscope.capture import tracking


@pytest.fixture(autouse=True)
def untracked():
    """No test sees the buffers that another left behind."""
    tracking.TRACKER.release()
    yield
    assert tracking.threshold() is None
    tracking.TRACKER.release()


@pytest.fixture
def linux_build():
    if importlib.util.find_spec("tensorscope._native.linux.import_slots") is None:
        pytest.skip("import slots are left out of the portable build")


@pytest.fixture
def torch(linux_build):
    return pytest.importorskip("torch")


@pytest.fixture
def here():
    """The number of the line that calls it."""
    return lambda: sys._getframe(1).f_lineno


@pytest.fixture
def block_of():
    """The tracked block of an array or tensor, or None."""

    def find(owner):
        address = owner.data_ptr() if hasattr(owner, "data_ptr") else owner.ctypes.data
        return next((block for block in tracking.live_blocks() if block.address == address), None)

    return find


@pytest.fixture
def run_script(tmp_path):
    """Runs source as a script in a new interpreter, and returns what it prints."""

    def run(source):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source).lstrip("\n"))
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
