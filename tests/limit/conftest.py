import pytest
from kernels import Kernel

pytest.importorskip("tensorscope._native.linux.limit.watchers")


@pytest.fixture(autouse=True)
def records(tmp_path, monkeypatch):
    folder = tmp_path / "records"
    monkeypatch.setenv("TENSORSCOPE_RECORDS", str(folder))
    return folder


@pytest.fixture
def kernel(tmp_path):
    with Kernel(tmp_path) as started:
        started.run("%load_ext tensorscope\nimport numpy as np, tensorscope as ts")
        yield started
