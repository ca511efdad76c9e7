"""The IPython extension. Loading it registers magics and patches nothing."""

from typing import Any

from tensorscope.frontends.ipython import limiting, memory, sanitizing, tracking, writes
from tensorscope.frontends.ipython.command import register, unregister

COMMANDS = (*memory.COMMANDS, *writes.COMMANDS, *sanitizing.COMMANDS)


def load(shell: Any) -> None:
    for command in COMMANDS:
        register(shell, command)
    tracking.load(shell)
    limiting.load(shell)


def unload(shell: Any) -> None:
    for command in COMMANDS:
        unregister(shell, command)
    limiting.unload(shell)
    tracking.unload(shell)
