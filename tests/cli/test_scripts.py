import os
from pathlib import Path

import pytest

from tensorscope import load


def test_a_script_runs_as_python_would_run_it(command, write):
    Path("mon projet").mkdir()
    write("mon projet/neighbour.py", "SIZE = 5_000_000")
    script = write(
        "mon projet/entraîner.py",
        """
        import os, sys
        import numpy as np
        from neighbour import SIZE
        print(__name__, sys.argv[1:])
        head = np.ones(SIZE)[:10]
        os.chdir("mon projet")
        sys.stdout.close()
        """,
    )
    outcome = command("run", "--save", "out", "--html", "out.html", script, "--", "--json", "a b")
    assert (outcome.status, outcome.stderr) == (0, "")
    assert outcome.stdout == f"__main__ ['--', '--json', 'a b']\n{load('out')}\n"
    assert "head = head.copy()" in outcome.stdout
    assert "entraîner.py line 5" in outcome.stdout
    assert Path("out.html").exists()


def test_a_script_that_raises_is_still_reported_on(command, write):
    source = """
        import numpy as np, sys, threading
        def train():
            batch = np.ones(5_000_000)
            raise RuntimeError("diverged")
        sys.excepthook = lambda *error: (sys.__excepthook__(*error), sys.exit("hooked"))
        threading.Thread(target=threading.main_thread().join).start()
        train()
    """
    outcome = command("run", "--json", write("train.py", source))
    assert outcome.status == 1
    assert outcome.stderr.endswith("RuntimeError: diverged\n")
    assert "cli" not in outcome.stderr.replace(str(Path.cwd()), "")
    finding = outcome.data["findings"][0]
    assert (finding["kind"], finding["nbytes"]) == ("stored-exception", 40_000_000)
    assert finding["site"]["line"] == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_one_report_comes_after_the_scripts_children_and_threads(command, write):
    source = """
        import os, sys, threading
        from concurrent.futures import ThreadPoolExecutor
        if os.fork() == 0:
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        def work():
            threading.main_thread().join()
            kept.append(bytearray(2_000_000))
        kept, idle = [], ThreadPoolExecutor()
        idle.submit(int)
        threading.Thread(target=work).start()
    """
    outcome = command("run", "--json", "--", write("job.py", source))
    assert (outcome.status, outcome.stderr) == (0, "")
    assert outcome.data["variables"]["kept"]["held_bytes"] == pytest.approx(2_000_000, abs=1)


def test_json_is_alone_on_standard_output(command, write):
    source = """
        import atexit, os
        print("from Python")
        os.write(1, b"from C")
        atexit.register(print, "at exit")
    """
    outcome = command("run", "--json", write("noisy.py", source))
    assert "atexit" in outcome.data["variables"]
    assert all(text in outcome.stderr for text in ("from Python", "from C", "at exit"))


@pytest.mark.parametrize(
    ("ending", "limit", "status"),
    [("exit(0)", "50MB", 0), ("exit(3)", "50MB", 1), ("exit('')", "50MB", 1), ("pass", "30MB", 1)],
)
def test_the_exit_status(command, write, ending, limit, status):
    script = write("job.py", f"import numpy; head = numpy.ones(5_000_000)[:1]; {ending}")
    outcome = command("run", "--fail-over", limit, script)
    assert outcome.status == status
    assert "head = head.copy()" in outcome.stdout


def test_a_syntax_error_gets_one_line(command, write):
    outcome = command("run", write("broken.py", "x = 1\ny = = 2"))
    assert outcome == (2, "", "tensorscope: broken.py, line 2: invalid syntax.\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "required: FILE."),
        (["missing.py"], "There is no file missing.py."),
        (["."], ". is a folder."),
        (["notes.txt"], "neither a notebook (.ipynb) nor a script (.py)"),
        (["--save", "job.py", "job.py"], "--save would overwrite"),
        (["--save", "out", "--html", "out", "job.py"], "--html would overwrite"),
        (["--save", "no/out", "job.py"], "there is no folder no."),
    ],
)
def test_a_mistake_is_caught_before_anything_runs(call, write, arguments, cause):
    write("notes.txt", "")
    write("job.py", "open('ran', 'w')")
    status, stdout, stderr = call("run", *arguments)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert cause in stderr
    assert not Path("ran").exists()


def test_a_peak_that_is_over_gets_a_note(command, write):
    source = """
        import numpy as np
        def main():
            return np.empty(10**7).size
        main()
    """
    (note,) = command("run", "--json", write("job.py", source)).data["notes"]
    place = Path("job.py").absolute()
    assert note.startswith(f"Earlier, buffers peaked at 80 MB, with 80 MB from {place} line 3")


def test_a_scripts_own_modules_come_before_those_that_we_have_imported(command, write):
    Path("project/json").mkdir(parents=True)  # a folder of data, which shadows nothing
    for name in ("statistics", "html", "dataclasses", "textwrap"):
        write(f"project/{name}.py", "MINE = True")
    source = """
        import atexit, json, html, statistics
        print(html.MINE, statistics.MINE, json.dumps(1))
        atexit.register(lambda: print(__import__("textwrap").MINE))
    """
    outcome = command("run", "--html", "out.html", write("project/train.py", source))
    lines = outcome.stdout.splitlines()
    assert (outcome.status, outcome.stderr) == (0, "")
    assert (lines[0], lines[-1]) == ("True True 1", "True")
    assert Path("out.html").exists()


@pytest.mark.parametrize("program", [["-m", "trainer"], ["-m", "trainer.job"], ["train"]])
def test_a_module_and_a_script_without_a_suffix(command, write, program):
    Path("trainer").mkdir()
    source = "import sys, numpy as np\nx = np.ones(5_000_000)[:1]\nprint(__name__, sys.argv[1:])"
    for name in ("trainer/__main__.py", "trainer/job.py", "train"):
        write(name, source)
    write("trainer/__init__.py", "")
    outcome = command("run", "--json", *program, "-m", "--top", "3")
    assert (outcome.status, outcome.stderr) == (0, "__main__ ['-m', '--top', '3']\n")
    finding = outcome.data["findings"][0]
    assert (finding["fix"], finding["site"]["line"]) == ("x = x.copy()", 2)


def test_a_missing_module_is_one_line(command):
    assert command("run", "-m", "nope.job") == (
        2,
        "",
        "tensorscope: There is no module named nope.job.\n",
    )
