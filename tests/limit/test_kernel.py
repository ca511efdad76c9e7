"""The fuse in a real kernel, beside a watcher that kills the kernel at the limit."""

import importlib.util
import re

import psutil
import pytest
from kernels import Kernel
from limit.killer import killed_above, peak_of
from looking import MB

ROOM = 250 * MB

# Each is stopped in its second line, and `kept` has whatever it has built.
GROWTHS = {
    "arrays": "kept = []\nwhile True: kept.append(np.ones(50_000))",
    "objects": "kept = []\nwhile True: kept.append({'id': [len(kept)], 'name': str(len(kept))})",
    "one array": "kept = []\nkept = np.ones(10**9)",
    "one list": "kept = []\nkept = [0] * 10**9",
    "one call that makes objects": "kept = []\nkept = list(map(str, itertools.count()))",
    "zeros that are filled": "kept = np.zeros((5000, 10**5))\nfor i in range(5000): kept[i] = 1",
    "another library": (
        "kept = sqlite3.connect(':memory:'); kept.execute('create table t (x)')\n"
        "while True: kept.execute('insert into t values (zeroblob(500000))')"
    ),
    "tensors": "kept = []\nwhile True: kept.append(torch.ones(100_000))",
    "one tensor": "kept = []\nkept = torch.ones(10**9)",
}
HAS_TORCH = importlib.util.find_spec("torch") is not None


def arm(kernel, room=ROOM):
    pid = kernel.manager.provisioner.pid
    limit = psutil.Process(pid).memory_info().rss + room
    assert "The fuse is on" in kernel.run(f"%limit {limit}").text
    return pid, limit


@pytest.mark.parametrize("repeats", [1, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("uses_torch", [False, True][: 1 + HAS_TORCH])
def test_each_kind_of_growth_is_stopped_under_the_limit(kernel, uses_torch, repeats):
    kernel.run(f"import itertools, sqlite3{', torch' * uses_torch}; precious = np.arange(9)")
    pid, limit = arm(kernel)
    cells = [cell for cell in GROWTHS.values() if ("torch" in cell) == uses_torch]
    with killed_above(pid, limit):
        for cell in cells * repeats:
            output = kernel.attempt(cell)
            assert output.error.startswith(f"MemoryError: In[{output.count}] line 2 "), cell
            assert kernel.run("del kept\n%free traceback").stderr == ""
    assert peak_of(pid) < limit
    assert kernel.value("int(precious.sum())") == 36


def test_the_error_says_what_grew_and_what_to_free_and_freeing_is_not_stopped(kernel):
    pid, limit = arm(kernel)
    kernel.run("old = np.ones(5_000_000)")
    output = kernel.attempt(
        """
        def load():
            chunks = []
            while True:
                chunks.append(np.ones(500_000))
        load()
        """
    )
    assert re.search(rf"with 1\d\d MB of buffers from In\[{output.count}\] line 4", output.error)
    fixes = [line.split("  #")[0].strip() for line in output.error.splitlines() if "  #" in line]
    assert fixes == ["%free traceback", "del old"]
    with killed_above(pid, limit):
        for cell in ("%mem", "%why old", "old = old[::5].copy()", "%free traceback"):
            assert kernel.run(cell).stderr == ""
        kernel.run("again = np.ones(15_000_000)")


def test_a_timed_cell_has_its_own_line_and_an_operand_is_no_holder(kernel):
    arm(kernel)
    error = kernel.attempt("%%time\nkept = []\nwhile True:\n  kept.append(np.ones(10**6))").error
    assert re.search(r"line 4 asked.*del kept  # at least \d+ MB$", error, re.DOTALL)


def test_untouched_zeros_and_mapped_files_are_allowed(kernel, tmp_path):
    with (tmp_path / "data").open("wb") as file:
        file.truncate(400 * MB)
    arm(kernel, 150 * MB)
    kernel.run("zeros = np.zeros(10**9); mapped = np.memmap('data', mode='r')")
    assert (
        kernel.value("sum(int(mapped[i : i + 10**6].max()) for i in range(0, 4 * 10**8, 10**6))")
        == 0
    )


def test_children_count_once_and_a_waiting_cell_is_woken(kernel):
    kernel.run(
        """
        import multiprocessing, time
        shared = np.ones(20_000_000)
        def grow(steps):
            kept = [(np.ones(500_000), time.sleep(0.01)) for _ in range(steps)]
            time.sleep(0.3 if steps == 1 else 60)
        def run(steps):
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.map(grow, [steps] * 3)
        """
    )
    arm(kernel)
    kernel.run("run(1)")
    assert "mostly in child processes" in kernel.attempt("run(40)").error


def test_bad_sizes_get_one_line_and_change_nothing(kernel):
    for size, words in [("lots", "is not a size"), ("1MB", "in use already"), ("-5", "not a size")]:
        output = kernel.run(f"%limit {size}\n%limit")
        assert words in output.stderr
        assert output.stderr.count("\n") == 1
        assert output.stdout.startswith("The fuse is off")
    _, limit = arm(kernel)
    kernel.run("%limit 1MB")
    assert kernel.value("ts.snapshot().limit_bytes") == limit
    assert "left of the chosen limit" in kernel.run("%mem").text
    kernel.run("%limit off", "np.ones(40_000_000).sum()")


def test_configuration_arms_it_under_the_hubs_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("MEM_LIMIT", str(400 * MB))
    (profile := tmp_path / "profile_default").mkdir()
    (profile / "ipython_config.py").write_text(
        "c.InteractiveShellApp.extensions = ['tensorscope']; c.LimitMagic.autostart = True"
    )
    with Kernel(tmp_path) as kernel:
        assert "JupyterHub's limit of 400 MB" in kernel.attempt("x = b'x' * 10**9").error


def test_the_next_kernel_reads_the_record_of_a_killed_one(tmp_path, monkeypatch):
    monkeypatch.setenv("MEM_LIMIT", str(300 * MB))
    with Kernel(tmp_path) as dying:
        dying.run("%load_ext tensorscope\n%track on\nimport numpy as np, time; kept = []")
        dying.run("def grow():\n    kept.append(np.ones(200_000))\n    time.sleep(0.005)")
        pid = dying.manager.provisioner.pid
        with killed_above(pid, 300 * MB):
            dying.client.execute("pass\nwhile True: grow()")
            dying.manager.provisioner.process.wait(120)
    with Kernel(tmp_path) as kernel:
        report = kernel.run("%load_ext tensorscope\n%mem --last").text
    assert re.match(
        rf"Process {pid} probably ran out of memory in In\[2\] line [23], called from In\[3\]",
        report,
    )
    assert re.search(r"\d+ MB   In\[2\] line 2", report)
