"""%%guard and %audit in a real kernel."""

import psutil
import pytest

LOAD = """
import sys
sys.path.insert(0, {folder!r})
import faulty
x = np.ones(1000)
def ignore(*args): pass
"""


@pytest.fixture
def kernel(notebook, extensions):
    notebook.run(LOAD.format(folder=str(extensions)))
    return notebook


@pytest.mark.parametrize(
    ("cell", "kinds"),
    [
        ("%%guard -o\nfaulty.copy_weights_{}(np.ones(99, 'f2'));", {"out-of-bounds-read"}),
        ("%%guard -o\nfaulty.fill_{}(np.ones(99, 'u1'), 0)", {"out-of-bounds-write"}),
        ("%%guard -o\nfaulty.release_{}(faulty.hold(np.ones(9)))", {"release-without-gil"}),
        ("%%guard -o\nfaulty.release_{}(faulty.hold(np.ones(9), 1), 1)", {"release-without-gil"}),
        ("%audit -o faulty.nbytes_{}(x)", {"leaked-reference"}),
        ("%audit -o faulty.apply_{}(x, ignore)", {"leaked-reference"}),
        ("%audit --timeout 50 -o faulty.open_reader_{}(x, ignore)", {"over-release", "crash"}),
    ],
)
def test_the_kernel_lives_through_every_bug(kernel, cell, kinds):
    kernel.run(cell.format("buggy"))
    assert set(kernel.value("[finding.kind for finding in _.findings]")) == kinds
    kernel.run(cell.format("fixed"))
    assert kernel.value("_.findings") == ()


def test_guard_names_the_cells_own_lines_and_shows_its_value(kernel):
    output = kernel.run("%%guard\n\nw = np.ones(8, 'f2')\nlen(faulty.copy_weights_buggy(w))")
    cell = f"In[{output.count}]"
    assert f"allocated in {cell} line 3), during {cell} line 4" in output.text
    assert (output.displays[0]["text/plain"], output.result) == ("32", None)
    assert "<code>copy_weights_buggy</code>" in output.displays[1]["text/html"]
    assert kernel.value("w.tolist()") == [1] * 8


def test_guard_reports_even_if_the_cell_raises(kernel):
    output = kernel.attempt("%%guard\nfaulty.fill_buggy(np.ones(8, 'u1'), 0)\n1 / 0")
    assert output.error.startswith("ZeroDivisionError")
    assert "out-of-bounds-write" in output.text


def test_audit_uses_the_users_names_and_cleanup(kernel):
    assert "reference to `x` (ndarray)" in kernel.run("%audit faulty.nbytes_buggy(x)").text
    defined = kernel.run("""
        class Pool:
            def close(self): pass
        def train(options, *, step):
            pool = Pool()
            print("noise", step())
            pool.close()
        """)
    output = kernel.run("%audit --cleanup Pool.close train({'a': \"b c\"}, step=ignore)")
    place = f"In[{defined.count}] line 5"
    assert f"never runs `Pool.close`, when the callback `ignore` raises in {place}" in output.text
    assert "noise" not in output.stdout


def test_a_lambda_among_the_arguments_sees_the_users_variables(kernel):
    text = kernel.run("%audit faulty.apply_fixed(x, lambda value: np.sum(x))").text
    assert text.startswith("No findings")
    assert "by itself" not in text


def test_a_long_audit_shows_progress_and_can_be_interrupted(kernel):
    kernel.run("import time")
    interrupts = iter([kernel.manager.interrupt_kernel])
    output = kernel.run("%audit time.sleep(600)", on_stdout=lambda: next(interrupts, int)())
    assert "Auditing sleep" in output.stdout
    assert output.stderr == "%audit: Interrupted.\n"
    assert psutil.Process(kernel.value("__import__('os').getpid()")).children() == []


@pytest.mark.parametrize(
    ("cell", "complaint"),
    [
        ("%audit", "Give a call"),
        ("%audit ignore", "Give a call"),
        ("%audit ignore(", "not a Python expression"),
        ("%audit ignor(x)", "Did you mean 'ignore'"),
        ("%audit ignore(y)", "no variable named 'y'"),
        ("%audit --timeout soon ignore()", "needs seconds"),
        ("%audit ignore(1 / 0)", "raised ZeroDivisionError"),
        ("%audit --fast ignore()", "Cannot use --fast"),
        ("%%guard\nx = = 1", "Line 2"),
        ("%%guard\nawait x", "with ts.guard()"),
    ],
)
def test_a_mistake_gets_one_line(kernel, cell, complaint):
    output = kernel.run(cell)
    assert complaint in output.stderr
    assert output.stderr.count("\n") == 1
