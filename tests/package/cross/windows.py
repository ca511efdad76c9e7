"""Build with mingw, and test on a real Windows CPython under Wine. Arguments name suites."""

import shutil
import sys
from pathlib import Path

from Cython.Build import cythonize
from modules import Toolchain, build_module, build_modules, cached
from provision import (
    HOME,
    call,
    install_conda,
    install_libraries,
    install_programs,
    once,
    requirements_of,
)
from setuptools import Extension
from suites import copy_checkout, run_suites

VERSION = "3.14"
# Not scenarios, whose scorer reads /proc, nor cli: Wine 8 lacks a DLL that nbformat needs.
SUITES = "snapshot tensor inplace tracking archive magics sanitize interface pytorch threads"
FOLDER = HOME / "windows"
PREFIX = FOLDER / "python"
SITE = PREFIX / "Lib" / "site-packages"
COPY = FOLDER / "checkout"
CLIENT = FOLDER / "client"
MINGW = "x86_64-w64-mingw32"


def in_wine(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


ENVIRONMENT = {
    "WINEPREFIX": str(FOLDER / "wine"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": (
        # Microsoft's runtimes: Wine's lack functions for NumPy, and crash when torch throws.
        "ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;"
        # These would open dialogs.
        "mscoree,mshtml,winemenubuilder.exe,winedbg.exe="
    ),
    "WINEPATH": in_wine(PREFIX / "Library" / "bin"),
    # Otherwise torch's OpenMP asks about NUMA nodes, which Wine 8 cannot answer.
    "KMP_AFFINITY": "disabled",
    "TENSORSCOPE_BUILT_CLIENT": in_wine(CLIENT / "primitives_client.pyd"),
}

TOOLCHAIN = Toolchain(
    c=cached(f"{MINGW}-gcc"),
    cxx=cached(f"{MINGW}-g++"),
    headers=PREFIX / "include",
    # As with MSVC: a long double is a double, and these extensions of GCC's do not exist.
    flags=["-mlong-double-64", "-Werror=vla", "-Werror=pointer-arith"],
    libraries=[str(PREFIX / "libs" / f"python{VERSION.replace('.', '')}.lib"), "-static"],
    suffix=".pyd",
)


def set_up() -> None:
    install_programs({"wine": "wine wine64", f"{MINGW}-g++": "g++-mingw-w64-x86-64-win32"})
    install_conda(PREFIX, "win-64", f"python={VERSION}")
    # With this module, platform.platform() calls a function that aborts Wine 8.
    (PREFIX / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)
    torch = [each for each in requirements_of("test") if each.startswith("torch")]
    requirements = [*requirements_of("test-core"), *torch]
    install_libraries(SITE, "x86_64-pc-windows-msvc", VERSION, requirements)
    (SITE / "checkout.pth").write_text(in_wine(COPY))
    configure = ("wine", "winecfg", "-v", "win10")
    once(FOLDER / "wine" / ".ready", configure, lambda: call(*configure, env=ENVIRONMENT))


def build_client() -> None:
    """The extension that tests/tensor would compile for itself, if Wine had a compiler."""
    CLIENT.mkdir(exist_ok=True)
    source = shutil.copy2(COPY / "tests/tensor/client.pyx", CLIENT / "primitives_client.pyx")
    shipped = COPY / "tensorscope" / "_native" / "tensor"
    headers = [str(path) for path in shipped.glob("*.h")]
    wanted = Extension("primitives_client", [str(source)], [str(shipped)], depends=headers)
    # Forced, since Cython judges what is stale by the include path of its first call.
    (extension,) = cythonize(  # type: ignore[no-untyped-call]
        [wanted], include_path=[str(COPY)], force=True, quiet=True
    )
    shutil.copy(build_module(extension, TOOLCHAIN, CLIENT), CLIENT / "primitives_client.pyd")


def main(suites: list[str]) -> None:
    set_up()
    copy_checkout(COPY, build_modules(TOOLCHAIN, FOLDER / "modules", linux=False))
    build_client()
    pytest = ["wine", str(PREFIX / "python.exe"), "-m", "pytest"]
    run_suites(pytest, COPY, suites or SUITES.split(), ENVIRONMENT)


if __name__ == "__main__":
    main(sys.argv[1:])
