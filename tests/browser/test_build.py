"""The front end's part of the build hook."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Runs the hook in an empty project on a machine without Node, and returns what it adds."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("TENSORSCOPE_FRONT_END", raising=False)
    hook = runpy.run_path(ROOT / "cysrc" / "front_end_build.py")["add_front_end"]

    def run():
        data = {"artifacts": [], "shared_data": {}}
        hook("wheel", data)
        return [*data["artifacts"], *data["shared_data"].values()]

    return run


@pytest.fixture
def products(tmp_path):
    folders = [tmp_path / "labextension" / "dist", tmp_path / "tensorscope" / "browser" / "static"]
    for folder in folders:
        folder.mkdir(parents=True)
    return folders


def test_a_checkout_builds_without_node_and_ships_nothing_stale(build, products):
    assert build() == []
    assert not any(folder.exists() for folder in products)


def test_an_sdist_needs_no_node(build, products, tmp_path, monkeypatch):
    (tmp_path / "PKG-INFO").touch()
    assert build() == [
        "/tensorscope/browser/static",
        "share/jupyter/labextensions/tensorscope-lab",
        "etc/jupyter/jupyter_server_config.d/tensorscope.json",
    ]
    monkeypatch.setenv("TENSORSCOPE_FRONT_END", "0")
    assert build() == []


def test_a_release_can_insist(build, monkeypatch):
    monkeypatch.setenv("TENSORSCOPE_FRONT_END", "1")
    with pytest.raises(SystemExit, match="needs Node"):
        build()


def test_the_lock_file_names_no_registry():
    assert '"resolved"' not in (ROOT / "labextension" / "package-lock.json").read_text()
