"""How many owners one of torch's C++ objects has.

Tensors, storages and, from 2.13, autograd's nodes begin with a vtable and then one word: 32 bits
of owners, 31 of weak owners, and from 2.10 a flag that one owner is a Python wrapper. The probes
in structs.py check that.
"""

from tensorscope._native.heap.memory import Memory
from tensorscope.adapters.base.pointers import is_pointer

COUNT_WORD = 1
OWNERS = 0xFFFFFFFF
_MOST_OWNERS = 1 << 24
_MOST_WEAK_OWNERS = 1 << 12


def owners_at(memory: Memory, address: int) -> int:
    return memory.word(address, COUNT_WORD) & OWNERS


def is_alive(memory: Memory, address: int) -> bool:
    """Whether a C++ field that has this address really owns an object.

    torch frees an object first and clears the field afterwards, and lets go of the GIL in between.
    Meanwhile the field points to freed memory, or to an object that only its dying wrapper owns.
    """
    vtable, counts = memory.words(address, COUNT_WORD + 1)
    owners, weak_owners, wrappers = counts & OWNERS, counts >> 32 & OWNERS >> 1, counts >> 63
    is_counted = wrappers < owners < _MOST_OWNERS and 0 < weak_owners < _MOST_WEAK_OWNERS
    return is_counted and is_pointer(vtable)
