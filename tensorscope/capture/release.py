"""Cut the holders that are the kernel's own doing."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tensorscope.adapters import matplotlib, stdlib
from tensorscope.adapters.base.stored import imported
from tensorscope.adapters.base.versions import title_of
from tensorscope.adapters.ipython import heap as ipython
from tensorscope.adapters.registry import ADAPTERS
from tensorscope.capture import process

_MOST_COLLECTIONS = 5


class Release(NamedTuple):
    run: Callable[[], None]
    cost: str  # what the user gives up


def _forget_exceptions() -> None:
    stdlib.forget_last_exception()
    ipython.forget_exceptions()


RELEASES = {
    "out": Release(ipython.forget_outputs, "earlier results in Out and _"),
    "traceback": Release(_forget_exceptions, "%debug and %tb on the last exception"),
    "figures": Release(matplotlib.close_figures, "the open pyplot figures"),
    "cycle": Release(lambda: None, ""),
}


def release(kinds: Iterable[str]) -> tuple[str, ...]:
    """Returns notes on the allocators that could not be asked to give memory back."""
    for kind in kinds:
        RELEASES[kind].run()
    # What an object array or a native object holds becomes garbage only once that is freed.
    for _ in range(_MOST_COLLECTIONS):
        if not gc.collect():
            break
    notes = []
    for adapter in ADAPTERS:
        try:
            if imported(adapter.module):
                adapter.return_free_memory()
        except Exception as error:
            library = title_of(adapter.library, adapter.module)
            notes.append(f"{library} did not give back its free memory ({type(error).__name__}).")
    process.return_free_memory()
    return tuple(notes)
