"""The check for room honours a container's limit. These stand in for the system's files."""

import pytest
from looking import MB

import tensorscope as ts
from tensorscope.capture import cgroups, gauges

V1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"
V2 = "memory.max", "memory.current", "inactive_file"


@pytest.fixture
def system(tmp_path, monkeypatch):
    def build(names, group, groups, root="/"):
        mount, is_v1 = tmp_path / "cgroup-fs", names is V1
        source = "cgroup cgroup rw,memory" if is_v1 else "cgroup2 cgroup2 rw"
        mounts = f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {mount} rw shared:4 - {source}\n"
        (tmp_path / "mountinfo").write_text(mounts)
        (tmp_path / "cgroup").write_text(f"4:memory:{group}\n0::/\n" if is_v1 else f"0::{group}\n")
        for folder, (limit, usage, cache) in groups.items():
            (mount / folder).mkdir(parents=True, exist_ok=True)
            (mount / folder / names[0]).write_text(f"{limit}\n")
            (mount / folder / names[1]).write_text(f"{usage}\n")
            (mount / folder / "memory.stat").write_text(f"anon 1\n{names[2]} {cache}\n")

    monkeypatch.setattr(cgroups, "_PROC", tmp_path)
    return build


@pytest.mark.parametrize("names", [V1, V2])
def test_the_tightest_ancestor_decides_and_cache_is_not_use(system, names):
    system(names, "/job/step", {"job": (900, 800, 50), "job/step": (5000, 700, 0)})
    assert gauges.nearest_limit() == ("cgroup", 900, 150)


def test_a_container_sees_its_own_group_as_the_root(system):
    system(V1, "/docker/1f", {".": (900, 800, 0)}, root="/docker/1f")
    assert gauges.nearest_limit() == ("cgroup", 900, 100)


def test_no_limit_and_no_files(system):
    assert gauges.nearest_limit().source == "machine"
    system(V2, "/", {".": ("max", 800, 0)})
    assert gauges.nearest_limit().source == "machine"


def test_a_walk_is_refused_near_the_limit(system):
    system(V2, "/", {".": (4000 * MB, 4000 * MB - 5000, 0)})
    with pytest.raises(ts.Error, match="only 5 kB of memory is available"):
        ts.snapshot({})
