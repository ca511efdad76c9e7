"""Run the test suites on another system's Python, in a copy of the checkout."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from provision import CHECKOUT


def copy_checkout(copy: Path, products: Mapping[Path, Path]) -> None:
    """Files keep their times, so that bytecode, which is slow to make there, stays valid."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=CHECKOUT, text=True).split("\0")
    places = {Path(name): Path(name) for name in names if (CHECKOUT / name).is_file()}
    for old in copy.rglob("*"):
        if old.is_file() and old.suffix != ".pyc":
            old.unlink()
    for source, place in {**places, **products}.items():
        (copy / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(CHECKOUT / source, copy / place)


def run_suites(
    pytest: Sequence[str], copy: Path, suites: Sequence[str], env: Mapping[str, str]
) -> None:
    """Each has a process of its own, as in `make test`. A suite may be a folder or a file."""
    failed = []
    for suite in suites:
        print(f"== {suite}", flush=True)
        started = time.monotonic()
        command = [*pytest, "-q", "-rfEs", f"tests/{suite}"]
        # Wine cannot give Python a terminal or a file as its streams, only a pipe.
        with subprocess.Popen(
            command,
            cwd=copy,
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "", **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            assert process.stdout
            while printed := os.read(process.stdout.fileno(), 4096):
                os.write(sys.stdout.fileno(), printed)
        print(f"== {suite} took {time.monotonic() - started:.0f} s", flush=True)
        if process.returncode:
            failed.append(suite)
    if failed:
        raise SystemExit(f"Failed: {' '.join(failed)}")
