"""What a worker reports of itself."""

from dataclasses import dataclass

from tensorscope.model.findings import Finding

MOST_CAUSES = 100  # for each worker


@dataclass(frozen=True, slots=True)
class WorkerMemory:
    """resident = managed - overcounted + missed + elsewhere + allocator_free + other.

    That holds unless buffers are untouched, swapped out or on another device.
    """

    resident_bytes: int
    managed_bytes: int  # what Dask counts, without what it has spilled
    overcounted_bytes: int  # of those, what it counts twice, or is not in memory
    missed_bytes: int  # buffers that its data keeps alive, and that it does not count
    elsewhere_bytes: int  # buffers that only something else holds
    allocator_free_bytes: int
    other_bytes: int  # Python and libraries


@dataclass(frozen=True, slots=True)
class Cause:
    """A finding, with what its row says. Causes on different workers are alike if `likeness` is."""

    finding: Finding
    likeness: str
    place: str
    summary: str
    advice: str


@dataclass(frozen=True, slots=True)
class WorkerSummary:
    memory: WorkerMemory
    causes: tuple[Cause, ...]
    notes: tuple[str, ...]
