"""The versions of the libraries that the process has imported."""

import re

from tensorscope.adapters.base.stored import imported, is_instance, stored_attributes


def version_of(module: str) -> str:
    """That of the module's package, or "" if it states none."""
    version = stored_attributes(imported(module.partition(".")[0])).get("__version__")
    return str.__str__(version) if is_instance(version, str) else ""


def title_of(library: str, module: str | None = None) -> str:
    """`NumPy 2.1.3`, for a note."""
    return f"{library} {version_of(module or library)}".rstrip()


def is_older(module: str, release: tuple[int, ...]) -> bool:
    numbers = tuple(map(int, re.findall(r"\d+", version_of(module))[: len(release)]))
    return bool(numbers) and numbers < release
