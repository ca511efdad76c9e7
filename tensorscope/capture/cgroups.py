"""The limits of the process's control groups, as under Docker, Kubernetes or Slurm."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_PROC = Path("/proc/self")
UNLIMITED = 2**60  # version 1, like getrlimit, may give a number above this for no limit


class Group(NamedTuple):
    limit: int
    usage_file: Path
    statistics_file: Path
    cache: tuple[str, ...]  # among the statistics: what counts as usage but is given up on demand


_BY_FILE_SYSTEM = {
    "cgroup2": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "cgroup": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def limited_groups() -> list[Group]:
    """Those of the process's group and its ancestors that have a limit."""
    groups = []
    with suppress(OSError):  # there is no /proc
        for folder, system in _folders():
            limit_file, usage_file, cache = _BY_FILE_SYSTEM[system]
            with suppress(OSError, ValueError):  # no memory is accounted, or the limit is "max"
                if (limit := int((folder / limit_file).read_bytes())) < UNLIMITED:
                    groups.append(Group(limit, folder / usage_file, folder / "memory.stat", cache))
    return groups


def _folders() -> Iterator[tuple[Path, str]]:
    groups = {}
    for line in _lines(_PROC / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(_PROC / "mountinfo"):
        mount, _, source = line.partition(" - ")
        system, *_, options = source.split()
        if system not in groups or (system == "cgroup" and "memory" not in options.split(",")):
            continue
        # A container sees only its own part of the tree.
        root, mount_point = mount.split()[3:5]
        if groups[system].is_relative_to(root):
            inner = groups[system].relative_to(root)
            for each in (inner, *inner.parents):
                yield Path(mount_point, each), system


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "surrogateescape").splitlines()
