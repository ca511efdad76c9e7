"""The class of a C++ object, by the type information that GCC and Clang put beside its vtable."""

import struct

from tensorscope._native.heap.memory import Memory
from tensorscope.adapters.base.pointers import WORD, is_pointer

_NAME_WORDS = 20
# Apple's ARM ABI keeps a flag in the top bit of a name's address.
_ADDRESS_BITS = (1 << 56) - 1


class Classes:
    """Any address may be asked about. Freed memory has no class, or only an abstract one."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._names: dict[int, str] = {}

    def of(self, address: int) -> str:
        """The mangled name, such as `N10tensorflow3VarE`, or "" if there is none."""
        return self.with_vtable(self._memory.word(address, 0)) if is_pointer(address) else ""

    def with_vtable(self, vtable: int) -> str:
        name = self._names.get(vtable)
        if name is None:
            name = self._names[vtable] = self._read(vtable) if is_pointer(vtable) else ""
        return name

    def _read(self, vtable: int) -> str:
        text = self._memory.word(self._memory.word(vtable - WORD, 0), 1) & _ADDRESS_BITS
        words = self._memory.words(text - text % WORD, _NAME_WORDS)
        name = struct.pack(f"{_NAME_WORDS}P", *words)[text % WORD :].partition(b"\0")[0]
        # GCC marks the names of classes that are private to one file.
        name = name.removeprefix(b"*")
        return name.decode() if name.replace(b"_", b"").isalnum() else ""
