import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_looking_beside_threads_that_train_and_convert():
    command = [sys.executable, Path(__file__).with_name("stress.py"), "--looks", "60"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert "60 looks" in done.stdout
