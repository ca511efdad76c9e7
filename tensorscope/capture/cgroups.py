"""How much more memory the process's control groups allow, as under Docker, Kubernetes or Slurm."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_PROC = Path("/proc/self")


class _Files(NamedTuple):
    limit: str
    usage: str
    cache: tuple[str, ...]  # in memory.stat: what counts as usage but is given up on demand


_BY_FILE_SYSTEM = {
    "cgroup2": _Files("memory.max", "memory.current", ("active_file", "inactive_file")),
    "cgroup": _Files(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def room_bytes() -> int | None:
    """Under the tightest limit of the process's group and its ancestors. None if there is none."""
    try:
        rooms = [_room_in(folder, files) for folder, files in _folders()]
    except OSError:  # there is no /proc
        return None
    return min((room for room in rooms if room is not None), default=None)


def _folders() -> Iterator[tuple[Path, _Files]]:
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
                yield Path(mount_point, each), _BY_FILE_SYSTEM[system]


def _room_in(folder: Path, files: _Files) -> int | None:
    try:
        limit = int((folder / files.limit).read_bytes())
        usage = int((folder / files.usage).read_bytes())
        figures = dict(line.split() for line in _lines(folder / "memory.stat"))
    except (OSError, ValueError):  # no memory is accounted here, or the limit is "max"
        return None
    return max(limit - usage + sum(int(figures.get(name, 0)) for name in files.cache), 0)


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "surrogateescape").splitlines()
