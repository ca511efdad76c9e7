"""Take like causes on several workers together."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tensorscope.analysis.dask.causes import Cause, WorkerSummary
from tensorscope.model.units import format_bytes


@dataclass(frozen=True, slots=True)
class SharedCause:
    """Like causes on several workers. `cause` is the largest, but its finding is for them all."""

    cause: Cause
    addresses: tuple[str, ...]  # by size


def merge_causes(summaries: Mapping[str, WorkerSummary]) -> list[SharedCause]:
    """Largest first."""
    alike: defaultdict[str, list[tuple[str, Cause]]] = defaultdict(list)
    for address, summary in summaries.items():
        for cause in summary.causes:
            alike[cause.likeness].append((address, cause))
    return sorted(map(_merge, alike.values()), key=lambda shared: -shared.cause.finding.nbytes)


def _merge(causes: Sequence[tuple[str, Cause]]) -> SharedCause:
    sizes: Counter[str] = Counter()
    for address, cause in causes:
        sizes[address] += cause.finding.nbytes
    address, largest = max(causes, key=lambda item: item[1].finding.nbytes)
    message = f"On {address}: {largest.finding.message}"
    if len(sizes) > 1:
        message = f"{format_bytes(sizes.total())} on {len(sizes):,} workers. {message}"
    # Code was proved for the worker where it was written, so it runs only on those.
    code = largest.finding.fix
    where = list(dict.fromkeys(address for address, each in causes if each.finding.fix == code))
    fix = code and f"client.run(lambda: exec({code!r}, {{}}), workers={where!r})"
    finding = replace(largest.finding, message=message, nbytes=sizes.total(), fix=fix)
    addresses = tuple(address for address, _ in sizes.most_common())
    return SharedCause(replace(largest, finding=finding), addresses)
