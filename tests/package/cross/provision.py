"""Install what another system's build needs, once, under build/cross/."""

import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[3]
HOME = CHECKOUT / "build" / "cross"


def call(*command: str | Path, env: Mapping[str, str] | None = None) -> None:
    if subprocess.run(command, env={**os.environ, **(env or {})}, check=False).returncode:
        raise SystemExit(f"Failed: {' '.join(map(str, command))}")


def once(stamp: Path, inputs: object, action: Callable[[], None]) -> None:
    """Do `action`, unless it last succeeded with the same inputs."""
    if not stamp.is_file() or stamp.read_text() != repr(inputs):
        stamp.unlink(missing_ok=True)
        action()
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.write_text(repr(inputs))


def install_programs(packages: Mapping[str, str]) -> None:
    """`packages` names, for each program, the Debian packages that provide it."""
    missing = " ".join(names for program, names in packages.items() if not shutil.which(program))
    if missing:
        apt = ["apt-get", "-qq"] if os.geteuid() == 0 else ["sudo", "apt-get", "-qq"]
        call(*apt, "update")
        call(*apt, "install", "--yes", "--no-install-recommends", *missing.split())


def install_tool(name: str) -> Path:
    """A package from PyPI for this system. Returns the folder that it is in."""
    folder = HOME / "tools" / name
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target"]
    once(folder / ".installed", name, lambda: call(*command, folder, name))
    return folder


def install_conda(prefix: Path, platform: str, *specs: str) -> None:
    """An environment of conda-forge's packages, for any platform."""
    if not shutil.which("micromamba"):
        raise SystemExit("Another system's Python comes from conda-forge: install micromamba.")

    def create() -> None:
        shutil.rmtree(prefix, ignore_errors=True)
        options = ["--yes", "--quiet", "--channel", "conda-forge", "--platform", platform]
        # The solver cannot see which versions of these systems are meant.
        systems = {"CONDA_OVERRIDE_OSX": "14", "CONDA_OVERRIDE_GLIBC": "2.28"}
        call("micromamba", "create", *options, "--prefix", prefix, *specs, env=systems)

    once(prefix / ".installed", (platform, specs), create)


def requirements_of(extra: str) -> list[str]:
    """The project's dependencies with those of an extra, but not the project itself."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]

    def expand(extra: str) -> Iterable[str]:
        for requirement in project["optional-dependencies"][extra]:
            name, _, inner = requirement.partition("[")
            yield from expand(inner.rstrip("]")) if name == project["name"] else [requirement]

    return [*project["dependencies"], *expand(extra)]


def install_libraries(site: Path, platform: str, version: str, requirements: list[str]) -> None:
    """With uv, because pip would judge each dependency's markers by the system that it runs on."""

    def install() -> None:
        uv = install_tool("uv") / "bin" / "uv"
        options = ["--quiet", "--python", sys.executable, "--link-mode=copy", "--only-binary=:all:"]
        system = ["--python-platform", platform, "--python-version", version]
        call(uv, "pip", "install", *options, *system, "--target", site, *requirements)

    once(site / ".installed", requirements, install)
