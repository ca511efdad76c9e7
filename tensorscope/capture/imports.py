"""Notices imports, so that a library loaded after tracking began is hooked as well."""

import sys
from collections.abc import Callable, Collection, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    """Calls back with the name of one of these packages once it has been imported."""

    def __init__(self, packages: Collection[str], on_import: Callable[[str], None]) -> None:
        self._packages = packages
        self._on_import = on_import
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._packages or self._searching:
            return None
        self._searching = True  # The search comes by here again. The import lock is held.
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _ReportingLoader(spec, self._on_import)  # type: ignore[assignment]
        return spec

    # Both rebind the list: an import that is iterating over it must not skip a finder.

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path = [self, *sys.meta_path]

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


class _ReportingLoader:
    """Stands in for the real loader, and steps aside before the module's code can see it."""

    def __init__(self, spec: ModuleSpec, on_import: Callable[[str], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._on_import = on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._on_import(self._spec.name)
