import dataclasses
import json
import os
import subprocess
import sys
import zipfile

import pytest

import tensorscope as ts
from tensorscope import load
from tensorscope.model import archive
from tensorscope.model.graph import HeapGraph, Role


def test_a_loaded_snapshot_answers_as_the_live_one_did(live, saved, answers):
    assert {finding.kind for finding in live.findings} >= {"pinned-base", "accumulation", "cache"}
    assert live.why("head").paths[0].site.line == 5
    assert answers(load(saved)) == answers(live)


def test_every_field_but_the_ids_is_kept(live, saved):
    loaded = archive.load(saved)
    for field in dataclasses.fields(HeapGraph):
        before, after = getattr(live._heap, field.name), getattr(loaded, field.name)
        if field.name == "graph":
            assert after.columns() == before.columns()
        elif field.name == "node_ids":
            assert list(after) == [0] * len(before)
        else:
            assert after == before, field.name


def test_diffs_mix_loaded_and_live_snapshots(run, live, saved, tmp_path):
    later = ts.snapshot(run("history += [np.ones(100_000) for _ in range(3)]"))
    later.save(tmp_path / "later")
    expected = later.diff(live).to_dict()
    assert 2_400_000 in [finding["nbytes"] for finding in expected["findings"]]
    assert later.diff(load(saved)).to_dict() == expected
    assert load(tmp_path / "later").diff(load(saved)).to_dict() == expected


def test_loading_needs_none_of_the_libraries(run, tmp_path):
    pytest.importorskip("torch")
    live = ts.snapshot(run("import torch; model = torch.nn.Sequential(torch.nn.Linear(900, 900))"))
    live.save(tmp_path / "torch.tensorscope")
    source = """
import sys
sys.modules.update(torch=None, numpy=None, pickle=None)
from tensorscope import load
print(load(sys.argv[1]).why("model"))
"""
    command = [sys.executable, "-Xutf8", "-c", source, tmp_path / "torch.tensorscope"]
    printed = subprocess.check_output(command, encoding="utf-8")
    assert printed == f"{live.why('model')}\n"
    assert "model[0].weight" in printed


def test_the_file_has_keys_but_no_contents(run, tmp_path):
    namespace = run("""
        import numpy as np
        table = {"a-key": np.frombuffer(bytearray(b"hunter2!" * 1000), "u1"), "note": "swordfish"}
    """)
    ts.snapshot(namespace).save(tmp_path / "file")
    with zipfile.ZipFile(tmp_path / "file") as file:
        content = b"".join(map(file.read, file.namelist()))
    assert b"a-key" in content
    assert b"hunter2" not in content
    assert b"swordfish" not in content


def test_saving_a_loaded_snapshot_gives_the_same_bytes(saved, tmp_path):
    load(saved).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


def test_additions_by_a_later_release_are_ignored(members, zipped, answers):
    original = archive.from_bytes(zipped(members), "it")
    records = json.loads(members["records.json"])
    records["future"] = records["process"]["future"] = records["kinds"][0]["future"] = [1]
    records["attribute_tables"]["future"] = ["_table"]
    for kind in records["kinds"]:
        kind["role"] = "future" if kind["role"] == Role.OBJECT else kind["role"]
    members |= {"records.json": json.dumps(records), "future.u8": b"1"}
    later = archive.from_bytes(zipped(members), "it")
    assert (later.kinds, later.attribute_tables) == (original.kinds, original.attribute_tables)
    assert answers(ts.Snapshot(later)) == answers(ts.Snapshot(original))


def test_missing_fields_take_their_defaults(members, zipped):
    records = json.loads(members["records.json"])
    records["process"] = {"resident_bytes": 7}
    records["kinds"] = [{"type": kind["type"]} for kind in records["kinds"]]
    heap = archive.from_bytes(zipped(members | {"records.json": json.dumps(records)}), "it")
    assert dataclasses.astuple(heap.process) == (7, None, (), None, None)
    assert {kind.role for kind in heap.kinds} == {Role.OBJECT}


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(snapshot, tmp_path, monkeypatch, failure):
    def fail(descriptor):
        raise failure

    path = tmp_path / "precious"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ts.Error if isinstance(failure, OSError) else KeyboardInterrupt):
        snapshot.save(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_saving_keeps_a_link_and_the_permissions(snapshot, tmp_path):
    target, link = tmp_path / "private", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    snapshot.save(link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert load(target).buffer_bytes == snapshot.buffer_bytes


def test_a_tilde_means_the_home_folder(snapshot, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    snapshot.save("~/mon instantané")
    assert load(tmp_path / "mon instantané").buffer_bytes == snapshot.buffer_bytes


@pytest.mark.parametrize(
    ("path", "message"),
    [(".", "is a folder"), ("no/such", "no folder no"), ("", "not a file's name"), (3, "not int")],
)
def test_a_bad_destination_is_named(snapshot, path, message):
    with pytest.raises(ts.Error, match=message):
        snapshot.save(path)


def test_the_magic_saves_what_it_shows(notebook, tmp_path):
    path = tmp_path / "my leak.tensorscope"
    output = notebook.run("head = np.ones(1_000_000)[:10]", f'%mem --save "{path}"')
    assert output.stdout == f"Saved to {path}.\n"
    assert str(load(path)) == output.text
    assert "head = head.copy()" in output.text

    output = notebook.run("%mem --save no/such")
    complaint = f"Cannot write no{os.sep}such: there is no folder no."
    assert output.stderr == f"%mem: Argument --save: {complaint}\n"


def test_lines_in_a_leaks_cell_count_the_magic(notebook):
    notebook.run("%track on\nkept = []")
    output = notebook.run("%%leaks -r 2\npass\nkept.append(np.ones(100_000))")
    notebook.run("%track off")
    assert f"In[{output.count}] line 3" in output.text
