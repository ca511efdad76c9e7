"""The running cell, to which allocations are traced back."""

from __future__ import annotations

from tensorscope.adapters.ipython import active_shell

# What `%time` and `%%time` compile their statements as.
TIMED_FILES = ("<timed exec>", "<timed eval>")


def running_cell() -> int | None:
    shell = active_shell()
    return None if shell is None else shell.displayhook.prompt_count


def file_of(source: str) -> str:
    """The name that a cell which is about to run within another will get."""
    shell = active_shell()
    name = shell.compile.get_code_name(source, shell.transform_cell(source), shell.execution_count)
    return str(name)


def has_run(source: str) -> bool:
    return source.rstrip("\n") in active_shell().history_manager.input_hist_raw
