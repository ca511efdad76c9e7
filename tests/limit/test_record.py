"""The file that a process leaves when it is killed, and `tensorscope run`'s use of it."""

import os
import random
import signal
import subprocess
import sys
import textwrap
import time

import nbformat
import numpy as np
import pytest
from limit.killer import killed_above
from looking import MB

import tensorscope as ts

# The third holds the GIL, and the fourth is within a library.
STAGES = [
    "while True: kept.append(np.ones(10**5)); del kept[:-100]",
    "while True: sum([i * i for i in range(99)])",
    "sum(itertools.repeat(1, 10**12))",
    "threading.Event().wait()",
]


def start(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], **pipes, **options)


def killed(script, statement, blank_lines=0, after=0.3):
    """Returns the process, and the line of the statement."""
    head = "import itertools, threading, numpy as np, tensorscope as ts\nkept = []\n"
    body = "with ts.track():\n    print(flush=True)" + "\n" * blank_lines + f"\n    {statement}"
    script.write_text(head + body)
    with start(script) as process:
        process.stdout.readline()
        time.sleep(after)
        process.kill()
    return process, 5 + blank_lines


@pytest.mark.parametrize("count", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_a_kill_at_any_moment_leaves_the_right_line(tmp_path, count):
    chance, script = random.Random(0), tmp_path / 'süß "名" 🐍.py'
    for number in range(count):
        statement = STAGES[number % len(STAGES)]
        process, line = killed(script, statement, chance.randrange(300), chance.uniform(0.3, 0.5))
        last = ts.last()
        assert (last.pid, last.site.file, last.site.line) == (process.pid, str(script), line)
        assert "out of memory" not in str(last)


def test_it_is_small_private_and_names_the_lines_that_hold_most(tmp_path, records):
    killed(
        tmp_path / "a.py", "kept = np.full(10**7, 1234567)\n    threading.Event().wait()", after=1.5
    )
    (file,) = records.iterdir()
    assert (file.stat().st_size, file.stat().st_mode & 0o777) == (4096, 0o600)
    assert [(each.site.line, each.nbytes) for each in ts.last().peak_lines] == [(5, 80 * MB)]
    assert ts.last().resident_bytes > 80 * MB
    with start("-m", "tensorscope", "last") as command:
        assert command.stdout.read() == f"{ts.last()}\n"


def test_damage_gets_one_line(tmp_path, records):
    killed(tmp_path / "a.py", STAGES[3])
    (file,) = records.iterdir()
    whole, chance = file.read_bytes(), random.Random(0)
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(22, 300, 7)]
    for content in (b"", whole[:200], whole[:-1], whole * 2, chance.randbytes(4096), *flipped):
        file.write_bytes(content)
        with pytest.raises(ts.Error, match=r"\A[^\n]*cut short or damaged[^\n]*\Z"):
            ts.last()
    file.write_bytes(whole.replace(b"record 1", b"record 2"))
    with pytest.raises(ts.Error, match="newer tensorscope"):
        ts.last()


def test_the_living_are_not_reported_and_old_records_go(tmp_path, records):
    with ts.track(), pytest.raises(ts.Error, match="No process has died"):
        ts.last()
    for age in [*range(25), 10**7]:
        (old := records / f"1-{age}.record").touch()
        os.utime(old, (time.time() - age - 9,) * 2)
    (records / "notes.txt").touch()
    with start("-c", "import tensorscope as ts; kept = ts.track(); kept.__enter__()"):
        pass
    expected = {"notes.txt", *(f"1-{age}.record" for age in range(20))}
    assert {each.name for each in records.iterdir()} == expected


def test_a_folder_that_cannot_be_written_is_a_note(records):
    records.touch()
    with ts.limit() as armed, ts.track() as run:
        np.ones(10**6)
    assert run.peak_bytes == 8 * MB
    assert armed.notes == run.notes
    assert "no record is kept" in armed.notes[0]


def test_a_full_disk_is_a_note(records):
    source = """if True:
        import resource, tensorscope as ts
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with ts.limit() as armed: print(*armed.notes)
    """
    with start("-B", "-c", source) as process:
        assert "no record is kept in case the process is killed (No space" in process.stdout.read()
    assert [*records.iterdir()] == []


GROWING = "import time; kept = []\nwhile True: kept.append(b'x' * 10**6); time.sleep(0.003)"
WAITING = "import pathlib, time\npathlib.Path('started').touch()\ntime.sleep(600)"


def program(folder, suffix, source):
    path = folder / f"program{suffix}"
    cells = [nbformat.v4.new_code_cell(each) for each in ("x = 1", source)]
    notebook = nbformat.writes(nbformat.v4.new_notebook(cells=cells))
    path.write_text(notebook if suffix == ".ipynb" else textwrap.dedent(source))
    return path


def test_run_says_where_a_script_was_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("MEM_LIMIT", "300MB")
    script = program(tmp_path, ".py", GROWING)
    with start("-m", "tensorscope", "run", script) as process, killed_above(process.pid, 300 * MB):
        assert f"probably ran out of memory in {script} line 2" in process.stderr.read()
    assert process.returncode == -signal.SIGKILL


def test_run_says_where_a_notebook_was_killed(tmp_path):
    source = "import os, time\n(time.sleep(0.5), os.kill(os.getpid(), 9))"
    with start("-m", "tensorscope", "run", program(tmp_path, ".ipynb", source)) as process:
        assert "The kernel died in cell 2, at In[2] line 2. This is" in process.communicate()[0]


@pytest.mark.parametrize(
    ("suffix", "words"),
    [(".py", "was terminated (SIGTERM) in {} line 3"), (".ipynb", "in cell 2, at In[2] line 3")],
)
def test_run_says_where_it_was_terminated(tmp_path, suffix, words):
    path = program(tmp_path, suffix, WAITING)
    with start("-m", "tensorscope", "run", path, cwd=tmp_path) as process:
        while not (tmp_path / "started").exists() and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.5)
        process.terminate()
        assert words.format(path) in process.communicate()[1]


@pytest.mark.parametrize("suffix", [".py", ".ipynb"])
def test_run_with_a_limit_reports_what_grew(tmp_path, suffix):
    path = program(tmp_path, suffix, GROWING)
    with start("-m", "tensorscope", "run", "--limit", "300MB", path) as process:
        report, errors = process.communicate()
    assert (process.returncode, " kept " in report) == (1, True)
    assert "line 2 asked for 1 MB, and was stopped" in errors
    with start("-m", "tensorscope", "run", "--limit", "1MB", path) as process:
        report, errors = process.communicate()
    assert (process.returncode, report, errors.count("\n")) == (2, "", 1)
