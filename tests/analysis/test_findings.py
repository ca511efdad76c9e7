"""Each rule at its edges. tests/findings runs the fixes on real objects."""

from types import SimpleNamespace

import pytest
from analysis.sketch import MB, Sketch, array, listing, thing, view

import tensorscope as ts
from tensorscope.analysis.dask.summary import summarise_worker
from tensorscope.model.books import Pool, balance
from tensorscope.model.findings import OUT
from tensorscope.model.graph import ProcessTotals, Role


def findings(**contents):
    found = ts.Snapshot(Sketch(**contents).heap()).findings
    return [(each.kind, each.nbytes, each.fix) for each in found]


def arrays(count, nbytes=MB):
    return [array(nbytes) for _ in range(count)]


def test_a_base_is_pinned_up_to_a_quarter():
    assert findings(x=view(array(8 * MB), 2 * MB)) == [("pinned-base", 6 * MB, "x = x.copy()")]
    assert findings(x=view(array(8 * MB), 3 * MB)) == []


def test_a_base_that_has_a_name_is_not_pinned():
    base = array(8 * MB)
    assert findings(x=view(base, MB), base=base) == []


@pytest.mark.parametrize("role", [Role.TUPLE, Role.LIST])
def test_a_fix_assigns_only_where_python_can(role):
    ((_, _, fix),) = findings(x=listing(view(array(8 * MB), MB), role=role))
    assert fix == ("x[0] = x[0].copy()" if role is Role.LIST else None)


def test_ten_like_buffers_are_a_pile():
    assert findings(log=listing(*arrays(10))) == [("accumulation", 10 * MB, "log.clear()")]
    assert findings(log=listing(*arrays(9))) == []
    assert findings(log=listing(*(array(MB + size) for size in range(10)))) == []


def test_what_is_bounded_or_meant_to_be_large_is_no_pile():
    assert findings(log=listing(*arrays(10), role=Role.DEQUE, bounded=True)) == []
    assert findings(data=thing(Role.STORE, items=listing(*arrays(10)))) == []


def test_no_fix_is_offered_that_would_free_too_little():
    items = arrays(10)
    assert findings(log=listing(*items), best=items[0]) == [("accumulation", 10 * MB, None)]


def test_a_gate_counts_only_what_nothing_else_keeps():
    named = array(2 * MB)
    cache = thing(Role.CACHE, first=array(3 * MB), second=named)
    assert findings(load=cache, x=named) == [("cache", 3 * MB, "load.cache_clear()")]


def test_a_buffer_is_blamed_once_and_on_the_earlier_rule():
    shown = {OUT: {"Out[1]": view(array(8 * MB), MB)}}
    assert findings(others=shown) == [("output-history", 8 * MB, "%free out")]


def test_less_than_a_megabyte_is_no_finding():
    assert findings(garbage=[array(MB - 1)], native=[array(MB - 1)]) == []
    assert findings(garbage=[array(MB)], native=[array(2 * MB)]) == [
        ("native-reference", 2 * MB, None),
        ("reference-cycle", MB, "%free cycle"),
    ]


@pytest.mark.parametrize("words", ["saved tensor", "anything else"])
def test_no_code_takes_a_native_step_whatever_it_is_called(words):
    owner = thing().to(view(array(8 * MB), MB), f".<{words}>")
    assert findings(x=owner) == [("pinned-base", 7 * MB, None)]


def with_free(nbytes, returnable):
    books = balance(1000 * MB, buffers=0, objects=0, pools=[Pool("glibc", nbytes, returnable)])
    return Sketch().heap(process=ProcessTotals(1000 * MB, nbytes, (), books))


@pytest.mark.parametrize(
    ("free", "returnable", "expected"),
    [(90, 90, []), (200, 150, [(150, "%free cache")]), (200, 5, []), (300, 5, [(300, None)])],
)
def test_much_free_memory_has_a_fix_only_if_it_would_come_back(free, returnable, expected):
    found = ts.Snapshot(with_free(free * MB, returnable * MB)).findings
    assert [(each.nbytes // MB, each.fix) for each in found] == expected


def test_a_workers_free_memory_is_a_figure_and_no_cause():
    summary = summarise_worker(
        with_free(200 * MB, 200 * MB), SimpleNamespace(store_ids=(), values=())
    )
    assert (summary.memory.allocator_free_bytes, summary.causes) == (200 * MB, ())
