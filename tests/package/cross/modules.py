"""Compile the native modules for another system, from the build hook's sources and flags."""

import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from provision import CHECKOUT, call, once
from setuptools import Extension

sys.path.insert(0, str(CHECKOUT / "cysrc"))
import hatch_build


@dataclass(frozen=True)
class Toolchain:
    c: Sequence[str]
    cxx: Sequence[str]
    headers: Path  # CPython's
    flags: Sequence[str] = ()
    libraries: Sequence[str] = ()
    suffix: str | None = None  # of a module; None to compile without linking


def cached(compiler: str) -> list[str]:
    """With ccache, a second checkout costs little."""
    return ["ccache", compiler] if shutil.which("ccache") else [compiler]


def build_modules(toolchain: Toolchain, folder: Path, *, linux: bool) -> dict[Path, Path]:
    """Build what is stale. Returns each product with its place in the package."""
    os.chdir(CHECKOUT)
    extensions = hatch_build.translate(linux)
    with ThreadPoolExecutor(hatch_build.JOBS) as pool:
        built = list(pool.map(lambda each: build_module(each, toolchain, folder), extensions))
    print(f"{len(built)} modules {'link' if toolchain.suffix else 'compile'}.", flush=True)
    places = [Path(f"{each.name.replace('.', '/')}{toolchain.suffix}") for each in extensions]
    products = dict(zip(built, places, strict=True)) if toolchain.suffix else {}
    return products | hatch_build.shipped_declarations()


def build_module(extension: Extension, toolchain: Toolchain, parent: Path) -> Path:
    # Relative paths are the same in every checkout, which ccache needs.
    folder = parent.relative_to(CHECKOUT) / extension.name
    product = folder / f"module{toolchain.suffix}"
    objects = {str(each): str(folder / f"{Path(each).name}.o") for each in extension.sources}
    commands = [_compile(*pair, extension, toolchain) for pair in objects.items()]
    if toolchain.suffix:
        linker = toolchain.cxx if extension.language == "c++" else toolchain.c
        libraries = [*(f"-l{name}" for name in extension.libraries), *toolchain.libraries]
        commands.append([*linker, "-shared", *objects.values(), *libraries, "-o", str(product)])

    def run() -> None:
        print(f"Building {extension.name}", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        for command in commands:
            call(*command)

    inputs = map(Path, [*extension.sources, *sorted(extension.depends)])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    once(folder / ".built", (commands, digest), run)
    return product


def _compile(source: str, target: str, extension: Extension, toolchain: Toolchain) -> list[str]:
    # Cython orders them differently on each run.
    folders = [*sorted(extension.include_dirs), toolchain.headers.relative_to(CHECKOUT)]
    return [
        *(toolchain.cxx if source.endswith(".cpp") else toolchain.c),
        # Every CPython's own settings add these two.
        *("-DNDEBUG", "-fwrapv"),
        *(f"-D{name}={value}" for name, value in extension.define_macros),
        *(f"-I{folder}" for folder in folders),
        *hatch_build.flags_for(source),
        *extension.extra_compile_args,
        *toolchain.flags,
        *("-O0", "-g0", "-c", source, "-o", target),
    ]
