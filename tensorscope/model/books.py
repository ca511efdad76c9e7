"""What resident memory is made of. The fields are part of the format of snapshot files."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Pool(NamedTuple):
    """Memory that an allocator keeps resident for later."""

    name: str
    free_bytes: int
    returnable_bytes: int = 0  # what it would give back if it were asked


class FileShare(NamedTuple):
    """The resident pages of one package's libraries, or of one mapped file."""

    name: str
    nbytes: int


@dataclass(frozen=True, slots=True)
class Books:
    """Resident bytes, of which no two parts count the same."""

    buffers: int
    objects: int
    native: int
    files: int
    unknown: int
    pools: tuple[Pool, ...] = ()
    file_shares: tuple[FileShare, ...] = ()  # largest first

    @property
    def free(self) -> int:
        return sum(pool.free_bytes for pool in self.pools)

    @property
    def returnable(self) -> int:
        return sum(pool.returnable_bytes for pool in self.pools)

    @property
    def unexplained(self) -> int:
        """What only a deep scan could give to a holder."""
        return self.native + self.unknown

    def parts(self) -> dict[str, int]:
        names = ("buffers", "objects", "native", "files", "free", "unknown")
        return {name: getattr(self, name) for name in names}


class Gain(NamedTuple):
    """By how much the process's own counts rose."""

    allocated: int  # what malloc and Python have handed out
    in_use: int  # what is resident, and neither a file's nor free
    symptoms: frozenset[str]  # libraries' advice about those of their counts that rose


def balance(
    resident: int,
    *,
    buffers: int,
    objects: int,
    native: int = 0,
    pools: Iterable[Pool] = (),
    file_shares: Iterable[FileShare] = (),
) -> Books:
    """Where estimates add up to more than there is, the less certain ones give way."""
    left = resident

    def take(nbytes: int) -> int:
        nonlocal left
        taken = max(min(nbytes, left), 0)
        left -= taken
        return taken

    shares = tuple(sorted(file_shares, key=lambda share: -share.nbytes))
    files, buffers, objects = map(take, (sum(each.nbytes for each in shares), buffers, objects))
    kept = tuple(
        Pool(pool.name, free, min(pool.returnable_bytes, free))
        for pool in pools
        if (free := take(pool.free_bytes))
    )
    return Books(buffers, objects, take(native), files, left, kept, shares)
