"""Compile every portable module for macOS on arm64, with zig's clang and libc++. Nothing runs."""

from modules import Toolchain, build_modules
from provision import CHECKOUT, HOME, install_conda, install_tool

VERSION = "3.14"
FOLDER = HOME / "macos"
# The oldest macOS that has arm64.
TARGET = ("-target", "aarch64-macos.11.0")


def main() -> None:
    prefix = FOLDER / "python"
    install_conda(prefix, "osx-arm64", f"python={VERSION}", "--no-deps")
    zig = str((install_tool("ziglang") / "ziglang" / "zig").relative_to(CHECKOUT))
    toolchain = Toolchain(
        c=[zig, "cc", *TARGET],
        # Older releases of Apple's clang start from this, so the hook's flags must override it.
        cxx=[zig, "c++", *TARGET, "-std=gnu++98"],
        headers=prefix / "include" / f"python{VERSION}",
        # zig adds a sanitizer to unoptimised code.
        flags=["-fno-sanitize=undefined"],
    )
    build_modules(toolchain, FOLDER / "modules", linux=False)


if __name__ == "__main__":
    main()
