"""`watch` is compared with what really happens to the bytes."""

import ctypes
import faulthandler
import json
import mmap
import os
import random
import socket
import subprocess
import sys
import textwrap
import threading
from collections import Counter

import numpy as np
import pytest

import tensorscope as ts
from tensorscope.sanitize.watch import session

needs_traps = pytest.mark.skipif(not session.has_page_traps(), reason="page traps need Linux")
SIZES = [10, pytest.param(500_000, marks=needs_traps)]


def counts(watch):
    return Counter({write.site.line: write.times for write in watch.writes})


def sources(watch):
    """How often each line wrote, by its text."""
    with open(__file__) as file:
        lines = file.read().splitlines()
    return {lines[number - 1].strip(): times for number, times in counts(watch).items()}


def random_slice(generator, size):
    start = generator.randrange(size)
    length = generator.choice([1, 2, 30, 600, size])
    return f"{start}:{start + length}:{generator.choice([1, 1, 1, 2, 7, 1024])}"


def random_line(generator, size, value):
    part, index = random_slice(generator, size), generator.randrange(size)
    return generator.choice(
        [
            f"base[{part}] += 1",
            f"base[{index}] = {value}",
            f"alias[{index}] = {value}",
            f"np.add(base[{part}], 1, out=base[{part}])",
            f"np.put(base, [{index}, {size - 1 - index}], {value})",
            f"base[::-1][{part}].fill({value})",
            f"ctypes.memmove(base.ctypes.data + 8 * {index}, np.int64({value}).tobytes(), 8)",
            f"total = base[{part}].sum()",
            "base.copy().fill(0)",
        ]
    )


@pytest.mark.parametrize("has_traps", [pytest.param(True, marks=needs_traps), False])
def test_it_names_exactly_the_lines_that_a_comparison_does(has_traps, monkeypatch):
    monkeypatch.setattr(session, "has_page_traps", lambda: has_traps)
    for seed in range(200):
        generator = random.Random(seed)
        size = generator.choice([8, 700, 3000, 60_000])
        target = generator.choice(
            ["base", f"base[{random_slice(generator, size)}]", "base.reshape(4, -1)[:, 1:-1]"]
        )
        target = "base" if size == 8 and "reshape" in target else target
        lines = [random_line(generator, size, 1000 * (line + 1)) for line in range(25)]
        plain, watched = (
            {"np": np, "ctypes": ctypes, "base": np.zeros(size, np.int64)} for _ in range(2)
        )
        expected = Counter()
        for namespace in (plain, watched):
            exec(f"alias = memoryview(base); x = {target}", namespace)
        for number, line in enumerate(lines, 1):
            before = plain["x"].tobytes()
            exec(line, plain)
            expected[number] += plain["x"].tobytes() != before
        with ts.watch(watched["x"]) as watch:
            exec(compile("\n".join(lines), "cell", "exec"), watched)
        assert counts(watch) == expected, (seed, target, lines)
        assert np.array_equal(plain["base"], watched["base"])


@pytest.mark.parametrize("size", SIZES)
def test_it_gives_the_users_line_the_function_and_how_often(size):
    def scale(values):
        values *= 2

    x = np.ones((size, 2))
    with ts.watch(x) as watch:
        for _ in range(3):
            scale(x[1:])
        np.fill_diagonal(x, 0)
    first, second = watch.writes
    assert sources(watch) == {"values *= 2": 3, "np.fill_diagonal(x, 0)": 1}
    assert (first.site.function.endswith("scale"), first.inside) == (True, None)
    assert (second.site.function, "numpy" in second.inside.file) == ("fill_diagonal", True)
    assert str(watch).startswith("2 lines wrote to this ndarray")
    json.dumps(watch.to_dict())


@needs_traps
def test_a_trap_sees_a_write_of_the_same_value_and_silence_is_qualified():
    x = np.zeros(100_000)
    with ts.watch(x) as watch:
        x[50_000] = 0
    with ts.watch(x[:5]) as silent:
        x[0] = 0
    assert sources(watch) == {"x[50_000] = 0": 1}
    assert str(silent).splitlines() == [
        "No write to this ndarray (40 B) was seen.",
        "note: Not seen: a write that leaves every byte as it was.",
    ]


@pytest.mark.parametrize("size", SIZES)
def test_a_writing_thread_is_told_from_a_reading_one(size):
    x, done = np.zeros(size), threading.Event()

    def write():
        for _ in range(20):
            x[:] += 1
        done.set()

    def read():
        while not done.is_set():
            x.sum()

    reader = threading.Thread(target=read)
    reader.start()
    with ts.watch(x) as watch:
        writer = threading.Thread(target=write)
        writer.start()
        writer.join()
    reader.join()
    assert sources(watch) == {"x[:] += 1": 20}
    assert (x == 20).all()


@pytest.mark.parametrize("size", SIZES)
def test_system_calls_still_fill_the_buffer(size, tmp_path):
    x, data = np.zeros(size, np.uint8), bytes(range(1, 11)) * (size // 10)
    (tmp_path / "data").write_bytes(data)
    sender, receiver = socket.socketpair()
    with sender, receiver, open(tmp_path / "data", "rb") as file, ts.watch(x) as watch:
        file.readinto(x)
        assert x.tobytes() == data
        file.readinto(x)  # at the end of the file
        sender.send(b"abc")
        receiver.recv_into(x[size // 2 :], 3)
    assert sources(watch) == {"file.readinto(x)": 1, "receiver.recv_into(x[size // 2 :], 3)": 1}
    assert x[size // 2 :][:3].tobytes() == b"abc"


@needs_traps
def test_another_system_call_fails_with_an_explanation():
    x, libc = np.zeros(100_000, np.uint8), ctypes.CDLL(None, use_errno=True)

    def fill_with_folder():
        if not libc.getcwd(ctypes.c_void_p(x[50_000:].ctypes.data), 4096):
            raise OSError(ctypes.get_errno(), "getcwd")

    with pytest.raises(OSError, match="tried to fill watched memory"), ts.watch(x):
        fill_with_folder()
    fill_with_folder()
    assert x[50_000] == ord("/")


def test_a_tracer_goes_on_and_watches_nest():
    lines, x, y = [], np.zeros(3), np.zeros(3)

    def trace(frame, event, _):
        lines.extend([event] * (frame.f_code is write.__code__))
        return trace

    def write():
        x[0] = 1
        y[0] = 1

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        with ts.watch(x) as first, ts.watch(y) as second:
            write()
        write()
    finally:
        sys.settrace(before)
    assert (sources(first), sources(second)) == ({"x[0] = 1": 1}, {"y[0] = 1": 1})
    assert lines == ["call", "line", "line", "return"] * 2


def test_a_tracer_that_takes_over_is_admitted():
    x, before = np.zeros(3), sys.gettrace()
    with ts.watch(x) as watch:
        sys.settrace(before)
        x[0] = 1
    assert (len(watch.writes), "another tracer" in watch.notes[0]) == (1, True)


@pytest.mark.parametrize("new_size", [10, 5_000_000])
@pytest.mark.parametrize("size", SIZES)
def test_it_ends_when_the_memory_moves(size, new_size):
    x = np.zeros(size + 1)
    with ts.watch(x) as watch:
        x.resize(new_size, refcheck=False)
        x += 1
    assert (watch.writes, (x == 1).all()) == ((), True)
    assert watch.notes[0].startswith("The watch ended at")


@needs_traps
def test_a_mapped_file_may_shrink(tmp_path):
    x = np.memmap(tmp_path / "x", mode="w+", shape=3 * mmap.PAGESIZE + 5)
    with ts.watch(x[1:]) as watch:
        x[0] = 1
        x[-1] = 1
        os.truncate(tmp_path / "x", 0)
        x = None
    assert sources(watch) == {"x[-1] = 1": 1}
    assert "other processes" in watch.notes[-1]


@needs_traps
def test_it_survives_other_handlers_and_a_fork():
    x, was_enabled = np.zeros(100_000), faulthandler.is_enabled()
    with ts.watch(x) as watch:
        faulthandler.disable()
        x += 1
        with ts.guard():
            faulthandler.enable(sys.__stderr__)
            x += 2
        x += 3
        if (child := os.fork()) == 0:
            x += 4
            os._exit(int(x[50_000]))
    faulthandler.disable()
    if was_enabled:
        faulthandler.enable(sys.__stderr__)
    assert sources(watch) == {"x += 1": 1, "x += 2": 1, "x += 3": 1}
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 10


@needs_traps
@pytest.mark.parametrize("switch", ["", "faulthandler.enable()"])
def test_a_real_crash_is_still_one(switch):
    script = f"""
        import ctypes, faulthandler, mmap, resource, numpy as np, tensorscope as ts
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        page = np.frombuffer(mmap.mmap(-1, 4096, prot=mmap.PROT_READ))
        with ts.watch(np.zeros(100_000)):
            {switch}
            ctypes.memset(page.ctypes.data, 1, 1)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, "Segmentation fault" in ended.stderr) == (-11, bool(switch))


@needs_traps
def test_scattered_writes_do_not_run_out_of_mappings():
    x = np.zeros(10_000 * 1024)
    with ts.watch(x) as watch:
        x[::-1024] = 1
    assert (sources(watch), x.sum()) == ({"x[::-1024] = 1": 1}, 10_000)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ([1, 2], "not a kind of array"),
        (np.zeros(0), "has no bytes"),
        ("nope", "no variable named 'nope'"),
    ],
    ids=["list", "empty", "name"],
)
def test_bad_targets(target, message):
    with pytest.raises(ts.Error, match=message):
        ts.watch(target)


def test_the_magic_reports_before_a_traceback_and_draws_the_buffer(notebook):
    notebook.run("x = np.zeros(100); view = x[50:]")
    output = notebook.attempt("%%watch x[40:60]\nview += 1\nx[0] = 1\n1 / 0")
    assert output.error.startswith("ZeroDivisionError")
    assert output.text.startswith("1 line wrote to `x[40:60]` (160 B)")
    assert f"In[{output.count}] line 2" in output.text
    notebook.run("%%watch -o x\nview += 1")
    (strip,) = notebook.value("_._source().view['strips']")
    assert [lane["ranges"] for lane in strip["lanes"]] == [((406, 800),), ((0, 800),)]
    assert "Give the array" in notebook.run("%%watch\npass").stderr
