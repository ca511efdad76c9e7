"""Let a script import what it would under `python`, though tensorscope has been imported first."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder
from types import ModuleType

# A snapshot needs these, and they look themselves up by name.
_INDISPENSABLE = ("__main__", "psutil", "tensorscope")


class ImportPath:
    """Puts a folder first on the path, and forgets the imported modules that it has its own of."""

    def __init__(self, folder: str) -> None:
        self._own_path = list(sys.path)
        self._shadowed: set[str] = set()
        if not sys.flags.safe_path:
            sys.path[0] = folder
            self._shadowed = {name for name in _imported_by_us() if _is_shadowed(name, folder)}
        self._own_modules = self._take_shadowed()

    @contextmanager
    def undone(self) -> Iterator[None]:
        """For writing the report. The script's threads and exit callbacks get theirs back after."""
        path, modules = sys.path, self._take_shadowed()
        sys.path = self._own_path
        sys.modules.update(self._own_modules)
        try:
            yield
        finally:
            sys.path, self._own_modules = path, self._take_shadowed()
            sys.modules.update(modules)

    def _take_shadowed(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._shadowed]
        return {name: sys.modules.pop(name) for name in names}


def _imported_by_us() -> list[str]:
    """Modules are listed as their imports end, and Python's own start-up ends with `site`."""
    names = list(sys.modules)
    later = names[names.index("site") + 1 :] if "site" in names else names
    return [name for name in later if "." not in name and name not in _INDISPENSABLE]


def _is_shadowed(name: str, folder: str) -> bool:
    if BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
        return False
    spec = PathFinder.find_spec(name, [folder])
    # A folder without `__init__.py` has no origin, and loses to any real module.
    origin = None if spec is None else spec.origin
    return origin is not None and origin != getattr(sys.modules[name], "__file__", None)
