"""Build labextension/ into the widgets' scripts and the prebuilt JupyterLab extension.

Running the file rebuilds them if their sources changed. TENSORSCOPE_FRONT_END=0 leaves them out
of a build, and TENSORSCOPE_FRONT_END=1 makes it an error that they cannot be built.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

SOURCES = Path("labextension")
EXTENSION = SOURCES / "dist"
SCRIPTS = Path("tensorscope/browser/static")
INSTALLED_AT = "share/jupyter/labextensions/tensorscope-lab"
SERVER_CONFIG_AT = "etc/jupyter/jupyter_server_config.d/tensorscope.json"

_INPUTS = ("src/**/*.*", "schema/*.json", "package*.json", "tsconfig.json", "bundle.mjs")
_OLDEST_NODE = (20, 19)


def add_front_end(target: str, build_data: dict[str, Any]) -> None:
    """An sdist carries the products too, so that installing it needs no Node."""
    if build_front_end():
        build_data["artifacts"].append(f"/{SCRIPTS.as_posix()}")
        if target == "wheel":
            build_data["shared_data"][str(EXTENSION)] = INSTALLED_AT
            build_data["shared_data"][str(SOURCES / "server-config.json")] = SERVER_CONFIG_AT
        else:
            build_data["artifacts"].append(f"/{EXTENSION.as_posix()}")


def build_front_end() -> bool:
    """Build what is stale. Returns whether there is a front end to install."""
    wanted = os.environ.get("TENSORSCOPE_FRONT_END")
    if wanted == "0":
        return False
    stamp = Path("build/front-end.sha256")
    digest = _digest(path for pattern in _INPUTS for path in SOURCES.glob(pattern))
    is_sdist = Path("PKG-INFO").exists()
    if EXTENSION.is_dir() and SCRIPTS.is_dir() and (is_sdist or _holds(stamp, digest)):
        return True

    # What is left of an older build would no longer agree with the kernel's side.
    stamp.unlink(missing_ok=True)
    for folder in (EXTENSION, SCRIPTS):
        shutil.rmtree(folder, ignore_errors=True)
    npm = shutil.which("npm")
    if npm is None or _node_version() < _OLDEST_NODE:
        if wanted == "1":
            raise SystemExit("Building tensorscope's widgets needs Node.js 20.19 or later.")
        return False

    _install_packages(npm)
    _run(npm, "run", "--silent", "bundle")
    # The bare command is not on the PATH in an environment that has not been activated.
    _run(sys.executable, "-m", "jupyter_builder.main", "build", ".")
    stamp.parent.mkdir(exist_ok=True)
    stamp.write_text(digest)
    return True


def _install_packages(npm: str) -> None:
    stamp = SOURCES / "node_modules" / ".lock.sha256"
    digest = _digest([SOURCES / "package-lock.json"])
    if not _holds(stamp, digest):
        _run(npm, "ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund")
        stamp.write_text(digest)


def _node_version() -> tuple[int, ...]:
    if (node := shutil.which("node")) is None:
        return ()
    answer = subprocess.run([node, "--version"], capture_output=True, text=True, check=False)
    return tuple(map(int, re.findall(r"\d+", answer.stdout)))


def _digest(paths: Iterable[Path]) -> str:
    contents = [(path.as_posix(), path.read_bytes()) for path in sorted(paths)]
    return hashlib.sha256(repr(contents).encode()).hexdigest()


def _holds(stamp: Path, digest: str) -> bool:
    return stamp.is_file() and stamp.read_text() == digest


def _run(*command: str) -> None:
    if subprocess.run(command, cwd=SOURCES, check=False).returncode:
        # pip shows this without a traceback.
        raise SystemExit(
            f"`{' '.join(command)}` failed in {SOURCES}/."
            " Set TENSORSCOPE_FRONT_END=0 to install tensorscope without its widgets."
        )


if __name__ == "__main__":
    os.chdir(Path(__file__).resolve().parent.parent)
    os.environ["TENSORSCOPE_FRONT_END"] = "1"
    build_front_end()
