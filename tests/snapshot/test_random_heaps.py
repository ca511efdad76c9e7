"""Build a random heap, predict what deleting some names frees, delete them, and compare."""

import collections
import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorscope as ts


class Box:
    pass


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


def paused(value):
    yield


def object_array(value):
    holder = np.empty(2, dtype=object)
    holder[0] = value
    return holder


def record_array(value):
    holder = np.zeros(1, dtype=[("flag", "i1"), ("value", "O")])
    holder["value"][0] = value
    return holder


def box(value):
    holder = Box()
    holder.value = value
    return holder


def view(value):
    return value[::2] if isinstance(value, np.ndarray) else [value]


def exported(value):
    numeric = isinstance(value, np.ndarray) and not value.dtype.hasobject
    return np.asarray(memoryview(value)) if numeric else (value,)


WRAPPERS = [
    lambda value: [value],
    lambda value: (value, value),
    lambda value: {"key": value},
    lambda value: collections.deque([value]),
    lambda value: lambda: value,
    lambda value: iter([value]),
    lambda value: weakref.ref(value) if isinstance(value, np.ndarray | Box) else None,
    lambda value: value.flat if isinstance(value, np.ndarray) else None,
    *(Slotted, paused, object_array, record_array, box, view, exported),
]


def link(source, target):
    """These links close cycles, some of which the collector cannot see."""
    if isinstance(source, list | collections.deque):
        source.append(target)
    elif isinstance(source, dict):
        source[len(source)] = target
    elif isinstance(source, Box):
        source.other = target
    elif isinstance(source, np.ndarray) and source.dtype == object and source.base is None:
        source[1] = target


def build(buffers, wraps, links, names):
    """Returns the namespace, and a weak reference to each buffer's owner with its size."""
    objects = [np.empty(1000 + index, dtype=np.uint8) for index in range(buffers)]
    for wrapper, index in wraps:
        objects.append(wrapper(objects[index % len(objects)]))
    for source, target in links:
        link(objects[source % len(objects)], objects[target % len(objects)])
    owners = {
        id(each): each for each in objects if isinstance(each, np.ndarray) and each.base is None
    }
    probes = [(weakref.ref(owner), owner.nbytes) for owner in owners.values()]
    return {f"v{i}": objects[-1 - index % len(objects)] for i, index in enumerate(names)}, probes


def collect():
    # What an array holds becomes garbage only once the array is gone, so look again until quiet.
    while gc.collect():
        pass


def alive(probes):
    return sum(nbytes for probe, nbytes in probes if probe() is not None)


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


index = st.integers(0, 40)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    st.integers(1, 4),
    st.lists(st.tuples(st.sampled_from(WRAPPERS), index), min_size=4, max_size=20),
    st.lists(st.tuples(index, index), max_size=12),
    st.lists(st.tuples(index, st.booleans()), min_size=1, max_size=6),
)
def test_freed_by_predicts_what_deleting_frees(buffers, wraps, links, names):
    namespace, probes = build(buffers, wraps, links, [position for position, _ in names])
    doomed = [f"v{i}" for i, (_, delete) in enumerate(names) if delete]
    collect()
    before = alive(probes)

    snapshot = ts.snapshot(namespace)
    for name in doomed:
        del namespace[name]
    collect()

    try:
        assert snapshot.freed_by(*doomed) == before - alive(probes)
        if len(doomed) == 1:
            assert snapshot.variables[doomed[0]].freed_bytes == before - alive(probes)
    finally:
        for probe, _ in probes:
            if (owner := probe()) is not None and owner.dtype.hasobject:
                owner[...] = 0
