"""Which cell a file name stands for, and which cell is running."""

from __future__ import annotations

from typing import Any

from tensorscope.adapters.allocators.protocol import loaded


def cell_of(file: str) -> int | None:
    shell = _shell()
    return None if shell is None else shell.compile._filename_map.get(file)


def running_cell() -> int | None:
    shell = _shell()
    return None if shell is None else shell.displayhook.prompt_count


def _shell() -> Any:
    get_ipython = loaded("IPython.core.getipython", "get_ipython")
    return get_ipython and get_ipython()
