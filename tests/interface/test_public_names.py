"""What is listed here stays supported."""

import inspect

import tensorscope as ts

CLASSES = """
    Affected Allocation Audit Buffer CellWrites CountEvent Diff Error Finding Freed Guard Holder
    Inplace Leaks OwnershipError Path RefCounted Refs Run Site Snapshot Steps Tensor Variable Why
    Workers
"""
PARAMETERS = {
    "audit": "function, args=(), kwargs=None, *, cleanup=(), timeout=60",
    "buffer_totals": None,
    "free": "*kinds, dry_run=False",
    "get_include": "",
    "guard": "",
    "inplace": "statement, *, namespace=None",
    "leaks": "function, *, repeat=5",
    "load": "path",
    "record_history": "",
    "refs": "target, *, namespace=None",
    "snapshot": "namespace=None",
    "snapshot_workers": "client, *, timeout=30",
    "track": "min_bytes=65536, *, cuda=False",
    "why": "target, *, namespace=None",
}


def parameters_of(function):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare))[1:-1]


def test_names_and_signatures():
    assert sorted(ts.__all__) == sorted([*CLASSES.split(), *PARAMETERS])
    pinned = {name: text for name, text in PARAMETERS.items() if text is not None}
    assert {name: parameters_of(getattr(ts, name)) for name in pinned} == pinned
