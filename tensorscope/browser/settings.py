"""Whether results are shown as interactive views."""

from typing import Any

from traitlets import Bool
from traitlets.config import Configurable


class TensorscopeDisplay(Configurable):
    widgets = Bool(True, help="Show results as interactive views, not as plain HTML.").tag(
        config=True
    )


def settings_of(shell: Any) -> TensorscopeDisplay:
    """The shell's settings, which `%config` can find from the first call on."""
    for item in shell.configurables:
        if isinstance(item, TensorscopeDisplay):
            return item
    settings = TensorscopeDisplay(parent=shell)
    shell.configurables.append(settings)
    return settings


def wants_views(shell: Any) -> bool:
    return hasattr(shell, "kernel") and settings_of(shell).widgets
