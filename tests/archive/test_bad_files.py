import io
import json
import os
import pickle
import random
import struct
import zipfile

import numpy as np
import pytest

import tensorscope as ts
from tensorscope import load
from tensorscope.model import archive
from tensorscope.model.archive import container
from tensorscope.results.snapshot import Snapshot


def complaint(content):
    with pytest.raises(ts.Error) as caught:
        archive.from_bytes(content, "FILE")
    assert str(caught.value).isprintable()
    return str(caught.value)


def test_a_file_cut_anywhere_is_called_truncated(version_1):
    lengths = range(1, len(version_1))
    assert {complaint(version_1[:length]) for length in lengths} == {"FILE is truncated."}
    assert complaint(b"") == "FILE is empty."


def test_foreign_files_are_called_foreign(zipped):
    for content in b"hello", b'{"cells": []}', pickle.dumps([1]):
        assert complaint(content) == "FILE is not a tensorscope snapshot."
    np.savez(arrays := io.BytesIO(), x=np.ones(3))
    crowded = zipped({f"photo-{number}.jpg": b"" for number in range(5000)})
    for content in arrays.getvalue(), crowded:
        assert complaint(content) == "FILE is a ZIP archive, but not a tensorscope snapshot."


def test_a_newer_file_asks_for_an_upgrade(zipped):
    manifest = json.dumps({"format": "tensorscope snapshot", "version": 2})
    assert complaint(zipped({"tensorscope.json": manifest})) == (
        "FILE is from a newer tensorscope (format version 2; this one reads up to 1), "
        "so upgrade to open it."
    )


def test_what_is_no_file_is_named(tmp_path):
    with pytest.raises(ts.Error, match="There is no file"):
        load(tmp_path / "missing")
    with pytest.raises(ts.Error, match="is a folder"):
        load(tmp_path)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        with pytest.raises(ts.Error, match="not a regular file"):
            load(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("first_edges", "disagree in length"),
        ("edge_targets", "leads to node 4000000000"),
        ("edge_steps", "edge_steps has 4,000,000,000"),
        ("node_kinds", "node_kinds has 4,000,000,000"),
        ("buffer_nodes", "buffer_nodes has 4,000,000,000"),
        ("buffer_origins", "buffer_origins has 4,000,000,000"),
        ("site_nodes", "site_nodes has 4,000,000,000"),
        ("site_numbers", "site_numbers has 4,000,000,000"),
    ],
)
def test_every_index_is_checked(members, zipped, column, cause):
    name = f"columns/{column}.u32"
    members[name] = struct.pack("<I", 4_000_000_000) + members[name][4:]
    assert cause in complaint(zipped(members))


def test_every_member_is_needed_whole(members, zipped):
    for name in members:
        assert "corrupt" in complaint(zipped(members | {name: members[name][:-8]})), name
        if name != "tensorscope.json":
            rest = {other: members[other] for other in members if other != name}
            assert complaint(zipped(rest)) == f"FILE is corrupt: {name} is missing."


def test_a_large_file_is_refused_unread(version_1, tmp_path):
    (path := tmp_path / "file").write_bytes(version_1)
    os.truncate(path, container.MOST_FILE_BYTES + 10_000_000)  # sparse
    with pytest.raises(ts.Error, match="too large: it is 260 MB, and the limit is 250 MB"):
        load(path)


def stating_size(content, name, size):
    """The archive, with this for a member's expanded size in the directory."""
    field = content.rindex(name.encode()) - 22
    return content[:field] + struct.pack("<I", size) + content[field + 4 :]


def test_a_file_that_expands_too_far_is_refused_unexpanded(version_1):
    message = complaint(stating_size(version_1, "columns/edge_flags.u8", 2_000_000_000))
    assert message == "FILE is too large: it expands to 2 GB, and the limit is 1 GB."
    assert "JSON expands to 200 MB" in complaint(
        stating_size(version_1, "records.json", 200_000_000)
    )


def test_a_member_cannot_hide_its_size(members, zipped):
    members["records.json"] += b" " * 5_000_000
    content = stating_size(zipped(members, zipfile.ZIP_DEFLATED), "records.json", 100)
    assert "Bad CRC" in complaint(content)
    assert "unknown method" in complaint(zipped({"tensorscope.json": "{}"}, zipfile.ZIP_BZIP2))


def test_what_could_not_be_loaded_is_not_saved(snapshot, tmp_path, monkeypatch):
    monkeypatch.setattr(container, "MOST_EXPANDED_BYTES", 1000)
    with pytest.raises(ts.Error, match="The snapshot is too large"):
        snapshot.save(tmp_path / "file")
    assert not list(tmp_path.iterdir())


# Mutations. TENSORSCOPE_MUTATIONS=20000 makes a longer run.

MUTATIONS = int(os.environ.get("TENSORSCOPE_MUTATIONS", 300))
ODD_VALUES = [None, True, -1, 0, 2**63, 1.5, "", "\0", "{x}", "list", "variable", [], {}, [[]]]


def mutate_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 3])):
        # The headers, which no checksum covers, are mostly at the end.
        start = rng.randrange(rng.choice([0, len(content) - 1200]), len(content))
        content[start : start + rng.choice([1, 1, 1, 4])] = rng.randbytes(rng.choice([1, 1, 1, 0]))
    return bytes(content)


def mutate_column(members, rng):
    name = rng.choice([name for name in members if name.startswith("columns/")])
    column = np.frombuffer(members[name], f"<u{int(name.rpartition('.u')[2]) // 8}").copy()
    for _ in range(rng.choice([1, 5, 50])):
        # A value from elsewhere in the column passes the range checks, and so reaches analysis.
        value = rng.choice([rng.choice(column), rng.choice(column), rng.randrange(32)])
        column[rng.randrange(len(column))] = value
    return {name: column.tobytes()}


def mutate_records(members, rng):
    parent = records = json.loads(members["records.json"])
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.9):
            break
        parent = parent[key]
    if rng.random() < 0.2:
        del parent[key]
    else:
        parent[key] = rng.choice(ODD_VALUES)
    return {"records.json": json.dumps(records)}


def load_or_refuse(content):
    try:
        return Snapshot(archive.from_bytes(content, "FILE"))
    except ts.Error as error:
        message = str(error)
    assert message.startswith("FILE is ")
    assert message.isprintable()
    return None


def test_damaged_bytes_are_refused_or_harmless(version_1):
    rng, original = random.Random(1), archive.to_bytes(archive.from_bytes(version_1, "FILE"))
    outcomes = [load_or_refuse(mutate_bytes(version_1, rng)) for _ in range(MUTATIONS)]
    accepted = [snapshot for snapshot in outcomes if snapshot is not None]
    assert 0 < len(accepted) < MUTATIONS / 2
    assert all(archive.to_bytes(snapshot._heap) == original for snapshot in accepted)


@pytest.mark.parametrize("mutate", [mutate_column, mutate_records])
def test_a_mutant_that_loads_answers_every_question(members, zipped, answers, mutate):
    rng, original, accepted = random.Random(2), load_or_refuse(zipped(members)), 0
    for _ in range(MUTATIONS):
        if snapshot := load_or_refuse(zipped(members | mutate(members, rng))):
            answers(snapshot)
            assert snapshot.diff(original).grown_bytes == -original.diff(snapshot).grown_bytes
            accepted += 1
    assert 0 < accepted < MUTATIONS
