"""Without the Linux code, both verbs refuse in one line."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("call", ["guard()", "audit(print)"])
def test_refusal(call):
    source = f"""
import sys
for name in ("import_slots", "malloc", "guard.watch", "guard.faults", "guard.symbols"):
    sys.modules["tensorscope._native.linux." + name] = None
import tensorscope as ts
from tensorscope import audit, guard
try:
    {call}
except ts.Error as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert "needs Linux" in done.stdout, done.stderr
    assert done.stdout.count("\n") == 1
