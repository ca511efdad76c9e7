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
from importlib import metadata, resources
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
# Compilers differ in their default: Apple's clang took C++98 until Xcode 16.3.
CXX_STANDARD = "c++17"
# Windows allows a pool 61 processes.
JOBS = min(os.cpu_count() or 1, 32)


def wants_linux_code() -> bool:
    return sys.platform == "linux" and os.environ.get("TENSORSCOPE_PORTABLE") != "1"


def flags_for(source: str, compiler_type: str = "unix") -> list[str]:
    """These go by file, not by module, since a C++ module may list C files too."""
    is_cxx = source.endswith(".cpp")
    if compiler_type == "msvc":
        return [f"/std:{CXX_STANDARD}"] if is_cxx else []
    # Modules that share a header or a C file must each call their own copy of it.
    flags = ["-fvisibility=hidden"]
    if is_cxx:
        flags.append(f"-std={CXX_STANDARD}")
    # Debug information doubles the compile time. Whoever sets CFLAGS chooses for themselves.
    if "CFLAGS" not in os.environ:
        flags += ["-O2", "-g0"]
    return flags


def build_folder() -> Path:
    """One folder for each interpreter and set of flags, so that their objects never mix."""
    flags = [os.environ.get(name) for name in ("CFLAGS", "CXXFLAGS")]
    settings = [sys.version, wants_linux_code(), *flags, flags_for(".cpp")]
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


def stage_includes(stage: Path) -> Path:
    """Cython's own declarations bear the date of their install, which would make all look stale."""
    includes = str(resources.files("Cython") / "Includes")
    shutil.copytree(includes, stage / "includes", copy_function=copy_if_changed, dirs_exist_ok=True)
    return stage / "includes"


def extension_for(source: Path, stage: Path, linux: bool) -> Extension:
    target = PACKAGE / source.relative_to(SOURCES)
    headers = [*source.parent.glob("*.h*"), *SOURCES.glob("*.hpp"), SOURCES / "linux/pages.hpp"]
    if source.parent in (SOURCES / "linux/guard", SOURCES / "linux/limit"):
        headers += [*SOURCES.glob("linux/*.hpp"), *SOURCES.glob("track/*.h*")]
    return Extension(
        ".".join(target.with_suffix("").parts),
        [str(stage / target)],
        include_dirs=[str(SOURCES), str(source.parent)],
        depends=sorted(map(str, headers)),
        define_macros=[("TENSORSCOPE_LINUX", str(int(linux)))],
    )


def translate(linux: bool) -> list[Extension]:
    """Run Cython on what is stale. What it generates serves every interpreter and system."""
    stage = Path("build", f"cython-{metadata.version('Cython')}")
    stage_sources(stage)
    sources = [
        source
        for source in sorted(SOURCES.rglob("*.pyx"))
        if linux or not source.is_relative_to(SOURCES / "linux")
    ]
    extensions: list[Extension] = cythonize(  # type: ignore[no-untyped-call]
        [extension_for(source, stage, linux) for source in sources],
        include_path=[str(stage), str(stage_includes(stage))],
        compiler_directives={"language_level": 3, "auto_pickle": False, "binding": False},
        nthreads=JOBS,
    )
    return extensions


def shipped_declarations() -> dict[Path, Path]:
    """Each with its place in the package."""
    paths = [path for pattern in SHIPPED for path in SOURCES.glob(pattern)]
    return {path: PACKAGE / path.relative_to(SOURCES) for path in paths}


class ParallelBuild(build_ext):
    def build_extensions(self) -> None:
        # setuptools has no other place for flags that differ within one module.
        compile_alike, kind = self.compiler.compile, self.compiler.compiler_type

        def compile_each(sources: list[str], extra_postargs: list[str], **rest: Any) -> list[str]:
            objects: list[str] = []
            for source in sources:
                flags = [*flags_for(source, kind), *extra_postargs]
                objects += compile_alike([source], extra_postargs=flags, **rest)
            return objects

        self.compiler.compile = compile_each
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        # Modules that share a C file would race to write its object file.
        worker = copy.copy(self)
        worker.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(worker, ext)


def build_native() -> dict[Path, Path]:
    """Build what is stale. Returns each product with its place in the package."""
    folder, extensions = build_folder(), translate(wants_linux_code())
    command = ParallelBuild(Distribution({"ext_modules": extensions}))
    command.build_lib, command.build_temp = str(folder / "lib"), str(folder / "objects")
    command.parallel = JOBS
    command.ensure_finalized()
    command.run()

    products = {
        Path(path): Path(path).relative_to(folder / "lib") for path in command.get_outputs()
    }
    return products | shipped_declarations()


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
