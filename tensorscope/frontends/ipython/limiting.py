"""%limit, and its configuration."""

import argparse
import sys
from typing import Any

from traitlets import Bool, Float, Int, Unicode, Union
from traitlets.config import Configurable

from tensorscope.api.limiting import ArmedFuse, checked_size
from tensorscope.capture import gauges
from tensorscope.errors import Error
from tensorscope.frontends.ipython.command import Command, register, unregister
from tensorscope.results.limit import Armed


class LimitMagic(Configurable):
    """One shell's fuse."""

    autostart = Bool(False, help="Arm the fuse when the extension loads.").tag(config=True)
    size = Union(
        [Int(), Float(), Unicode()],
        default_value=None,
        allow_none=True,
        help="The limit for `%limit on`, beside the system's own: '8GB'.",
    ).tag(config=True)

    armed: ArmedFuse | None = None

    def arm(self, size: object = None, *, in_cell: bool = False) -> None:
        """A size that is refused leaves the fuse as it was."""
        nbytes = checked_size(self.size if size is None else size)
        self.disarm()
        self.armed = ArmedFuse(nbytes, shell=self.parent, in_cell=in_cell)

    def disarm(self) -> None:
        if self.armed:
            self.armed.disarm()
            self.armed = None


def limiting_of(shell: Any) -> LimitMagic | None:
    """None until the extension is loaded."""
    return next((item for item in shell.configurables if isinstance(item, LimitMagic)), None)


def _limit(shell: Any, options: argparse.Namespace) -> Armed | None:
    """Stop a cell with a MemoryError shortly before the system would kill the kernel.

    Examples:
      %limit on     before the machine's, the container's or JupyterHub's limit
      %limit 8GB    also before the kernel and its children use 8 GB
      %limit        show the nearest limit
      %limit off
    """
    magic, setting = limiting_of(shell), " ".join(options.setting)
    assert magic is not None
    if setting.lower() == "off":
        magic.disarm()
    elif setting:
        magic.arm(None if setting.lower() == "on" else setting, in_cell=True)
    if magic.armed:
        return magic.armed.state()
    print(f"The fuse is off, with {gauges.nearest_limit().describe_room()}.")
    return None


def _limit_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("setting", nargs="*", metavar="SIZE", help="a size, on or off")


_COMMAND = Command("limit", _limit, add_options=_limit_options, words=("on", "off"))


def load(shell: Any) -> None:
    """Add %limit. Nothing is armed unless the configuration asks for it."""
    unload(shell)
    magic = LimitMagic(parent=shell)
    shell.configurables.append(magic)  # where %config finds it
    register(shell, _COMMAND)
    if magic.autostart:
        try:
            magic.arm()
        except Error as error:
            print(f"LimitMagic: {error}", file=sys.stderr)


def unload(shell: Any) -> None:
    if magic := limiting_of(shell):
        if magic.armed:
            print("The fuse is off. `%limit on` arms it again.", file=sys.stderr)
        magic.disarm()
        shell.configurables.remove(magic)
        unregister(shell, _COMMAND)
