import gc
import pickle
import sys
import threading
import weakref

import pytest

from tensorscope import RefCounted, Tensor, record_history
from tensorscope.errors import OwnershipError, UsageError


class Logged(RefCounted):
    def __init__(self, log):
        self.log = log

    def finalize(self):
        self.log.append(self.refcount)


def test_the_finalizer_runs_once_at_zero():
    log = []
    counted = Logged(log)
    counted.incref()
    counted.decref()
    assert (counted.refcount, log) == (1, [])
    counted.decref()
    assert log == [0]
    del counted
    assert log == [0]


def test_dropping_the_object_gives_back_the_creators_reference():
    log = []
    Logged(log)
    assert log == [0]


def test_an_object_in_a_cycle_is_finalized_with_its_attributes_and_then_freed():
    log = []
    counted = Logged(log)
    counted.me = counted
    del counted
    gc.collect()
    assert log == [0]
    assert not any(type(other) is Logged and other.log is log for other in gc.get_objects())


def test_an_incref_keeps_the_object_after_its_last_name():
    log = []
    counted = Logged(log)
    counted.incref()
    weak = weakref.ref(counted)
    del counted
    gc.collect()
    assert (weak().refcount, log) == (1, [])
    weak().decref()
    assert (weak(), log) == (None, [0])


def test_construction_that_stops_part_way_is_finalized_once():
    log = []

    class Interrupted(Logged):
        def __init__(self):
            super().__init__(log)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Interrupted()
    assert log == [0]


def test_zero_is_final_even_inside_the_finalizer():
    class Clinging(RefCounted):
        def finalize(self):
            self.incref()

    counted = Clinging()
    with pytest.raises(OwnershipError, match="count reached zero"):
        counted.decref()
    with pytest.raises(OwnershipError, match="already zero"):
        counted.decref()
    assert counted.refcount == 0


def test_a_finalizer_without_a_caller_reports_its_error(monkeypatch):
    class Failing(RefCounted):
        def finalize(self):
            raise KeyError("lost")

    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reported.append(report.exc_type))
    Failing()
    assert reported == [KeyError]


def test_a_subclass_cannot_replace_del():
    class Mistaken(RefCounted):
        def __del__(self):
            pass

    with pytest.raises(UsageError, match=r"Mistaken must define finalize\(\) instead"):
        Mistaken()


def test_one_decref_too_many_comes_with_the_history():
    with record_history():
        counted = RefCounted()
        counted.incref()
        counted.decref()
        counted.decref()
        line = sys._getframe().f_lineno - 1
    with pytest.raises(OwnershipError) as caught:
        counted.decref()
    summary, *events = str(caught.value).splitlines()
    assert summary == (
        "one decref() too many on this RefCounted: its count is already zero "
        "(created with 1, increfs: 1, decrefs: 2)"
    )
    assert [event.split()[0] for event in events] == ["create", "incref", "decref", "decref"]
    assert f"decref -> 0 at {__file__} line {line}," in events[-1]


@pytest.mark.parametrize("holder", [Tensor.share, memoryview, Tensor.__dlpack__])
def test_decref_cannot_take_a_holders_reference(holder, new_bytes):
    with Tensor.zeros(8, "uint8") as tensor:
        buffer, held = tensor.buffer, holder(tensor)
    with pytest.raises(OwnershipError, match="count of 1 belongs to handles, slices and exports"):
        buffer.decref()
    assert new_bytes() == 8
    del held
    assert new_bytes() == 0


def test_totals_stay_exact_beyond_the_tally_in_the_word():
    counted = RefCounted()
    for pairs in range(1, 1000):
        counted.incref()
        counted.decref()
        assert counted.counters == (1, pairs, pairs, 0, 0)


def test_history_is_off_by_default_nests_and_is_bounded():
    counted = RefCounted()
    counted.incref()
    assert counted.history == ()
    with record_history():
        with record_history():
            counted.decref()
        for _ in range(100):
            counted.incref()
    counted.decref()
    assert [event.refcount for event in counted.history] == list(range(38, 102))
    event = counted.history[-1]
    assert (event.what, event.thread, event.gil_held) == ("incref", threading.get_ident(), True)
    assert (event.site.file, event.site.cell) == (__file__, None)
    for _ in range(99):
        counted.decref()


def test_history_names_the_cell(run_python):
    pytest.importorskip("IPython")
    done = run_python("""
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        shell.run_cell("from tensorscope.tensor import *", store_history=True)
        shell.run_cell("with record_history():\\n    made = RefCounted()", store_history=True)
        print(shell.user_ns["made"].history[0].site)
    """)
    assert done.stdout == "In[2] line 2\n"


@pytest.mark.parametrize("make", [RefCounted, lambda: Tensor.zeros(1, "int8")])
def test_a_count_cannot_be_pickled(make):
    with pytest.raises(UsageError, match="cannot be pickled"):
        pickle.dumps(make())
