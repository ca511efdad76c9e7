"""How a live view asks its question again.

The verbs lie above the results and cannot be imported from here, so a view asks as its user would:
through the public package, in the user's namespace.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from tensorscope.adapters.ipython.shell import default_namespace


def ask(verb: str, *arguments: str) -> Any:
    function: Callable[..., Any] = getattr(sys.modules["tensorscope"], verb)
    return function(*arguments, namespace=default_namespace())


def verdict_view(statement: str) -> Any:
    return ask("inplace", statement)._source().view
