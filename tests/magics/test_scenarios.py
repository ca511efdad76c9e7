"""The scenarios about IPython, in a kernel of their own: torch slows each later snapshot."""

import tomllib
from pathlib import Path

import pytest
from kernels import HOLDERS

CASES = tomllib.loads((Path(__file__).parent.parent / "cases" / "holders.toml").read_text())["case"]
IN_THE_SHELL = [
    case for case in CASES if {"Out", "traceback", "logging", "thread"} & {*case["holders"]}
]


@pytest.mark.parametrize("case", IN_THE_SHELL, ids=lambda case: case["name"])
def test_scenario(notebook, case):
    for module in case["needs"]:
        pytest.importorskip(module)
    for cell in case["cells"]:
        assert (notebook.attempt(cell).error is not None) == cell.startswith("# raises")
    notebook.run("import gc; gc.collect();")
    found = notebook.value(HOLDERS)
    notebook.run(case["release"], "%free all")
    assert [name.split()[-1 if name.startswith("module") else 0] for name in found] == case[
        "holders"
    ]
