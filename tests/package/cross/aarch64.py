"""Build all of it for Linux on aarch64, and test it under qemu. Arguments name suites."""

import os
import shlex
import sys

from modules import Toolchain, build_modules, cached
from provision import HOME, install_conda, install_libraries, install_programs, requirements_of
from suites import copy_checkout, run_suites

VERSION = "3.13"
# Each snapshot takes seconds here, so two suites are cut to one file. Name them to run them whole.
SUITES = "sanitize tensor tracking archive threads snapshot/test_holders.py inplace/test_cells.py"
# Each of these repeats something so often that it takes many minutes under emulation.
TOO_SLOW = [
    "a_full_count_refuses_more",
    "a_hundred_snapshots",
    "a_thousand_starts_and_stops",
    "memory_stays_bounded_over_many_cells",
    "other_threads_may_build_and_free",
    "test_random_heaps.py",
    "test_state_machine.py",
    "two_hundred_cells",
]
FOLDER = HOME / "aarch64"
PREFIX = FOLDER / "python"
SITE = PREFIX / "lib" / f"python{VERSION}" / "site-packages"
COPY = FOLDER / "checkout"
QEMU = FOLDER / "qemu"
PROGRAMS = FOLDER / "bin"
LAUNCHER = PREFIX / "bin" / "python-in-qemu"
GNU = "aarch64-linux-gnu"

ENVIRONMENT = {
    # Tests that build an extension call `cc`, or have setuptools call these.
    "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
    "CC": f"{GNU}-gcc",
    "CXX": f"{GNU}-g++",
    "LDSHARED": f"{GNU}-gcc -shared",
    "TENSORSCOPE_QEMU": "1",
}

TOOLCHAIN = Toolchain(
    c=cached(f"{GNU}-gcc"),
    cxx=cached(f"{GNU}-g++"),
    headers=PREFIX / "include" / f"python{VERSION}",
    flags=["-fPIC"],
    suffix=".so",
)


def set_up() -> None:
    install_programs({f"{GNU}-g++": f"g++-{GNU}"})
    # Debian's may be too old. Before 8.0, qemu fills the memory with records of the terabytes that
    # a guard reserves, and before 10.2 it does not tell a signal handler that a fault was a write.
    install_conda(QEMU, "linux-64", "qemu-execve-aarch64>=10.2")
    install_conda(PREFIX, "linux-aarch64", f"python={VERSION}")
    install_libraries(SITE, "aarch64-manylinux_2_28", VERSION, requirements_of("test-core"))
    (SITE / "checkout.pth").write_text(str(COPY))
    # The launcher passes itself as sys.executable, so child processes go through qemu too.
    qemu = shlex.quote(str(QEMU / "bin" / "qemu-execve-aarch64"))
    python = shlex.quote(str(PREFIX / "bin" / f"python{VERSION}"))
    scripts = {
        LAUNCHER: f'{qemu} -L /usr/{GNU} -0 "$0" {python}',
        PROGRAMS / "cc": f"{GNU}-gcc",
    }
    for path, command in scripts.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        path.chmod(0o755)


def main(suites: list[str]) -> None:
    set_up()
    copy_checkout(COPY, build_modules(TOOLCHAIN, FOLDER / "modules", linux=True))
    pytest = [str(LAUNCHER), "-m", "pytest", "-k", f"not ({' or '.join(TOO_SLOW)})"]
    run_suites(pytest, COPY, suites or SUITES.split(), ENVIRONMENT)


if __name__ == "__main__":
    main(sys.argv[1:])
