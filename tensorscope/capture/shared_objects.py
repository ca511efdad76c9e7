"""The native libraries in the process, and where each imports a function. Only for Linux."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable

from tensorscope._native.linux import import_slots as native
from tensorscope._native.linux.import_slots import ImportSlot, import_slots, loaded_libraries

_OWN_FOLDER = os.path.dirname(native.__file__) + os.sep
_INTERPRETER = re.compile(r"^$|/libpython3[^/]*$")

# A search reads every relocation of a library, and a library with a slot is never unloaded.
_searched: defaultdict[str, set[str]] = defaultdict(set)
_slots: defaultdict[str, dict[ImportSlot, None]] = defaultdict(dict)


def is_own(library: str) -> bool:
    """Our hooks must reach the real functions, and are nobody's culprit."""
    return library.startswith(_OWN_FOLDER)


def is_interpreter(library: str) -> bool:
    return bool(_INTERPRETER.search(library))


def loaded_ranges() -> dict[str, tuple[int, int]]:
    return {path: (start, end) for path, _, start, end in loaded_libraries()}


def imports_of(symbols: Iterable[str]) -> dict[str, list[ImportSlot]]:
    """For each symbol, its slots in every loaded library but our own."""
    paths = loaded_ranges().keys()
    found = {}
    for symbol in symbols:
        # Searching the executable's empty path searches everything.
        for path in paths - _searched[symbol] if _searched[symbol] else [""]:
            slots = import_slots(symbol, path)
            _slots[symbol] |= dict.fromkeys(slot for slot in slots if not is_own(slot.library))
        _searched[symbol] |= paths
        found[symbol] = list(_slots[symbol])
    return found
