"""A limit on the process's memory. The fields are part of the formats of snapshots and records."""

from typing import NamedTuple

from tensorscope.model.units import format_bytes

MACHINE, CGROUP, ADDRESSES, DATA, HUB, CHOSEN = "machine", "cgroup", "as", "data", "hub", "chosen"

_WORDS = {
    MACHINE: "the machine's {}",
    CGROUP: "the container's or job's limit of {}",
    ADDRESSES: "the limit of {} on address space (ulimit -v)",
    DATA: "the limit of {} on data (ulimit -d)",
    HUB: "JupyterHub's limit of {}",
    CHOSEN: "the chosen limit of {}",
}
_LEAST_MARGIN, _MOST_MARGIN = 48_000_000, 1_000_000_000


class Limit(NamedTuple):
    source: str
    nbytes: int
    room_bytes: int  # which other processes may use up too

    def __str__(self) -> str:
        return _WORDS.get(self.source, "the limit of {}").format(format_bytes(self.nbytes))

    @property
    def is_near(self) -> bool:
        return self.room_bytes <= margin_of(self.nbytes)

    def describe_room(self) -> str:
        return f"{format_bytes(self.room_bytes)} left of {self}"


def margin_of(nbytes: int) -> int:
    """What the fuse keeps free: for the time that a stop takes, a traceback, and a look."""
    return min(max(nbytes // 16, _LEAST_MARGIN), _MOST_MARGIN)
