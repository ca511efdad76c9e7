"""Compile cysrc/ into the package `tensorscope._native`.

Hatch runs this as a build hook, which also builds the front end: see front_end_build.py. Running
the file rebuilds the native modules that changed, in place.

`cysrc/a/b.pyx` becomes `tensorscope._native.a.b`. Everything under `cysrc/linux/` is left out on
other systems, and wherever TENSORSCOPE_PORTABLE=1.
"""

from __future__ import annotations

import copy
import filecmp
import hashlib
import os
import shutil
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from typing import Any

from Cython.Build import cythonize
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.command.build_ext import build_ext

# Hatch loads this file by its path, and so would not find its neighbour.
sys.path.insert(0, str(Path(__file__).parent))
from front_end_build import add_front_end

SOURCES = Path("cysrc")
PACKAGE = Path("tensorscope/_native")
# Other extensions cimport these declarations, so they ship with the package.
SHIPPED = ("tensor/*.pxd", "tensor/*.h")


def wants_linux_code() -> bool:
    return sys.platform == "linux" and os.environ.get("TENSORSCOPE_PORTABLE") != "1"


def build_folder() -> Path:
    """One folder for each interpreter and set of flags, so that their objects never mix."""
    flags = [os.environ.get(name) for name in ("CFLAGS", "CXXFLAGS")]
    settings = [sys.version, wants_linux_code(), *flags]
    digest = hashlib.sha256(repr(settings).encode()).hexdigest()[:8]
    return Path("build") / f"{sys.implementation.cache_tag}-{digest}"


def copy_if_changed(source: str, target: str) -> None:
    if not os.path.exists(target) or not filecmp.cmp(source, target, shallow=False):
        shutil.copyfile(source, target)


def stage_sources(stage: Path) -> None:
    """Cython resolves a cimport by folder, so give the sources the package's layout."""
    shutil.copytree(SOURCES, stage / PACKAGE, copy_function=copy_if_changed, dirs_exist_ok=True)
    for folder in (stage / "tensorscope").glob("**/"):
        if not (folder / "__init__.py").exists():
            (folder / "__init__.py").touch()


def extension_for(source: Path, stage: Path) -> Extension:
    target = PACKAGE / source.relative_to(SOURCES)
    headers = [*source.parent.glob("*.h*"), *SOURCES.glob("*.hpp"), *SOURCES.glob("linux/*.hpp")]
    return Extension(
        ".".join(target.with_suffix("").parts),
        [str(stage / target)],
        include_dirs=[str(SOURCES), str(source.parent)],
        depends=sorted(map(str, headers)),
        define_macros=[("TENSORSCOPE_LINUX", str(int(wants_linux_code())))],
        # Debug information doubles the compile time. Whoever sets CFLAGS chooses for themselves.
        extra_compile_args=[] if os.name == "nt" or "CFLAGS" in os.environ else ["-O2", "-g0"],
    )


class ParallelBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        # Modules that share a C file would race to write its object file.
        worker = copy.copy(self)
        worker.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(worker, ext)


def build_native() -> dict[Path, Path]:
    """Build what is stale. Returns each product with its place in the package."""
    # What Cython generates serves every interpreter.
    folder, stage = build_folder(), Path("build", f"cython-{metadata.version('Cython')}")
    stage_sources(stage)
    sources = [
        source
        for source in sorted(SOURCES.rglob("*.pyx"))
        if wants_linux_code() or not source.is_relative_to(SOURCES / "linux")
    ]
    extensions = cythonize(  # type: ignore[no-untyped-call]
        [extension_for(source, stage) for source in sources],
        include_path=[str(stage)],
        compiler_directives={"language_level": 3, "auto_pickle": False, "binding": False},
    )
    command = ParallelBuild(Distribution({"ext_modules": extensions}))
    command.build_lib, command.build_temp = str(folder / "lib"), str(folder / "objects")
    command.parallel = os.cpu_count()
    command.ensure_finalized()
    command.run()

    products = {
        Path(path): Path(path).relative_to(folder / "lib") for path in command.get_outputs()
    }
    for pattern in SHIPPED:
        products |= {path: PACKAGE / path.relative_to(SOURCES) for path in SOURCES.glob(pattern)}
    return products


def install_in_place(products: dict[Path, Path]) -> None:
    # Unlink first: writing into a library that a running kernel has mapped would crash it.
    for old in PACKAGE.rglob(f"*{sysconfig.get_config_var('EXT_SUFFIX')}"):
        old.unlink()
    for built, target in products.items():
        shutil.copy2(built, target)


class BuildHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        add_front_end(self.target_name, build_data)
        if self.target_name != "wheel":
            return
        products = build_native()
        build_data.update(pure_python=False, infer_tag=True)
        if version == "editable":
            install_in_place(products)
        else:
            build_data["force_include"].update(
                {str(built): target.as_posix() for built, target in products.items()}
            )


if __name__ == "__main__":
    os.chdir(Path(__file__).resolve().parent.parent)
    install_in_place(build_native())
