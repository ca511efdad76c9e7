"""The kinds of holder, and where paths stop."""

import asyncio
import contextvars
import ctypes
import gc
import json
import logging
import logging.handlers
import queue
import signal
import sys
import threading
import types
import weakref

import numpy as np
import pytest
from looking import holders_of, only_buffer, paths_to

import tensorscope as ts

SIZE = 1_234_568


def allocate():
    return np.zeros(SIZE, np.uint8)


@pytest.fixture
def package(monkeypatch):
    """Imports source as a module."""

    def load(name, source):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        module.allocate = allocate
        exec(source, vars(module))
        return module

    yield load
    monkeypatch.undo()
    gc.collect()


def test_held_and_freed_bytes(run):
    run()["allocate"] = allocate
    snapshot = ts.snapshot(run("a = allocate(); b = a[:1]; c = [allocate(), b]; n = 1"))
    figures = {name: (v.held_bytes, v.freed_bytes) for name, v in snapshot.variables.items()}
    assert figures == {
        "allocate": (0, 0),
        "a": (SIZE, 0),
        "b": (SIZE, 0),
        "c": (2 * SIZE, SIZE),
        "n": (0, 0),
    }
    assert snapshot.freed_by() == snapshot.freed_by("a", "b") == 0
    assert snapshot.freed_by("a", "b", ts.Holder("variable", "c")) == 2 * SIZE


def test_functions_classes_and_modules_do_not_hold_their_globals(run):
    run()["allocate"] = allocate
    namespace = run("""
        import sys
        class Model:
            def method(self): pass
        model, everything, frame = Model(), globals(), sys._getframe()
        def function(): return x
        x = allocate()
    """)
    assert holders_of(namespace, SIZE) == ["x"]


def test_a_module_holds_its_state_and_its_importers_do_not(package):
    source = "import functools\n@functools.cache\ndef load(): return allocate()\nload()"
    library = package("library.tables", source)
    package("client", "").load = library.load
    snapshot, buffer = only_buffer({"load": library.load, "library": library}, SIZE)
    assert buffer.holders == (ts.Holder("module", "library"),)
    assert snapshot.why(buffer).paths[0].summary.startswith("library.tables.load.")


def test_a_class_belongs_to_its_module_unless_the_user_defined_it(package, run):
    library = package("library", "class Table:\n    rows = allocate()")
    assert paths_to({"table": library.Table()}, SIZE) == ["library.Table.rows"]

    library.Table = run("class Mine: pass")["Mine"]
    gc.collect()
    library.Table.rows = allocate()
    assert holders_of(run(), SIZE) == ["Mine", "library"]


def test_other_modules_stop_at_a_packages_own_objects_but_variables_do_not(package):
    package("client", "import logging\nlog = logging.getLogger('client')")
    handler = logging.handlers.BufferingHandler(5)
    handler.handle(logging.makeLogRecord({"args": (allocate(),)}))
    logging.getLogger("pipeline").addHandler(handler)
    del handler
    try:
        assert holders_of({}, SIZE) == ["logging"]
        assert holders_of({"log": logging.getLogger("client")}, SIZE) == ["log", "logging"]
    finally:
        logging.getLogger("pipeline").handlers.clear()


def test_a_signal_handler_belongs_to_signal():
    before = signal.signal(signal.SIGTERM, allocate().fill)
    try:
        assert paths_to({}, SIZE) == [f"signal.getsignal({signal.SIGTERM:d}).__self__"]
    finally:
        signal.signal(signal.SIGTERM, before)


def test_what_a_running_event_loop_holds_is_not_native():
    async def look():
        asyncio.get_running_loop().call_later(100, print, allocate())
        return holders_of({}, SIZE)

    holders = asyncio.run(look())
    assert "MainThread" in holders
    assert "native" not in holders


def test_a_context_variable_belongs_to_its_thread():
    variable = contextvars.ContextVar("batch")
    token = variable.set(allocate())
    try:
        snapshot, buffer = only_buffer({}, SIZE)
    finally:
        variable.reset(token)
    assert buffer.holders == (ts.Holder("thread", "MainThread"),)
    assert snapshot.why(buffer).paths[0].summary.startswith("<thread>.<context>")


def test_the_callers_locals_are_held_by_its_thread():
    local = allocate()
    snapshot, buffer = only_buffer({}, local.nbytes)
    assert buffer.holders == (ts.Holder("thread", threading.current_thread().name),)
    (path,) = snapshot.why(buffer).paths
    assert path.expression.endswith("its_thread() in test_holders.py, local local")


class Callable:
    def __call__(self, value, started, stop):
        started.put(None)
        stop.get()


def in_a_loop(value, started, stop):
    for _ in [value.pop()]:
        del _
        started.put(None)
        stop.get()


def in_a_generator(value, started, stop):
    def generate(kept):
        started.put(None)
        yield stop.get()

    next(generate(value.pop()))


def while_handling(value, started, stop):
    try:
        raise ValueError(value.pop())
    except ValueError:
        started.put(None)
        stop.get()


def through_c(value, started, stop):
    Callable()(value.pop(), started, stop)


@pytest.mark.parametrize("work", [Callable(), in_a_loop, in_a_generator, while_handling, through_c])
def test_whatever_a_thread_is_doing_it_is_not_native(work):
    started, stop = queue.SimpleQueue(), queue.SimpleQueue()
    threading.Thread(target=work, args=([allocate()], started, stop), name="worker").start()
    started.get()
    try:
        # The Thread object, which threading keeps, has the arguments too.
        assert [name for name in holders_of({}, SIZE) if name != "threading"] == ["worker"]
    finally:
        worker = next(thread for thread in threading.enumerate() if thread.name == "worker")
        stop.put(None)
        worker.join()


def test_garbage_holds_but_does_not_stop_a_name_from_freeing():
    gc.collect()
    gc.disable()
    try:
        namespace = {"x": allocate()}
        garbage = [namespace["x"]]
        garbage.append(garbage)
        del garbage
        snapshot, buffer = only_buffer(namespace, SIZE)
    finally:
        gc.enable()
    assert [holder.kind for holder in buffer.holders] == ["variable", "cycle"]
    assert snapshot.variables["x"].freed_bytes == SIZE
    assert "free('cycle')" in snapshot.why("x").fix


def test_a_name_for_a_permanent_cycle_frees_nothing():
    namespace = {"x": np.array([allocate(), None, None], dtype=object)}
    namespace["x"][1] = [namespace["x"]]
    snapshot, buffer = only_buffer(namespace, SIZE)
    namespace["x"][1] = None
    assert [holder.kind for holder in buffer.holders] == ["variable", "cycle"]
    assert snapshot.variables["x"].freed_bytes == 0
    assert snapshot.freed_by(*buffer.holders) >= SIZE


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x], lambda x: x[:1], memoryview])
def test_a_leaked_reference_is_a_native_holder(wrap):
    namespace = {"x": wrap(allocate())}
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(namespace["x"]))
    snapshot, buffer = only_buffer(namespace, SIZE)
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(namespace["x"]))
    assert [holder.name for holder in buffer.holders] == ["x", "native"]
    assert snapshot.variables["x"].freed_bytes == 0


def test_weak_references_and_snapshots_hold_nothing():
    namespace = {"x": allocate()}
    namespace["weak"] = weakref.ref(namespace["x"]), weakref.proxy(namespace["x"])
    namespace["earlier"] = ts.snapshot(namespace), ts.why("x", namespace=namespace)
    assert holders_of(namespace, SIZE) == ["x"]
    assert ts.snapshot(namespace).variables["earlier"].held_bytes == 0


def test_results_are_immutable_and_ready_for_json():
    namespace = {"x": allocate()[:1], 3: "not a name"}
    snapshot = ts.snapshot(namespace)
    results = (
        snapshot,
        snapshot.why("x"),
        snapshot.diff(snapshot),
        ts.refs("x", namespace=namespace),
    )
    for result in results:
        assert json.loads(json.dumps(result.to_dict()))["notes"] == []
        with pytest.raises(AttributeError):
            result.notes = ()
    assert snapshot.to_dict()["variables"]["x"]["freed_bytes"] == SIZE


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda snapshot: snapshot.why("modle"), "no variable named 'modle'. Did you mean 'model'"),
        (lambda snapshot: snapshot.freed_by("nope"), "no variable named 'nope'"),
        (lambda snapshot: snapshot.freed_by(3), "Holder or a variable's name"),
        (lambda snapshot: snapshot.why(np.zeros(1)), "no live objects"),
        (
            lambda snapshot: snapshot.why(ts.snapshot({"x": allocate()}).buffers[0]),
            "another snapshot",
        ),
        (lambda snapshot: snapshot.diff(None), "another snapshot"),
        (lambda snapshot: ts.snapshot([]), "must be a dict, not list"),
    ],
)
def test_bad_questions(ask, message):
    with pytest.raises(ts.Error, match=message):
        ask(ts.snapshot({"model": allocate()}))
