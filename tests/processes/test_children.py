"""Child processes in snapshots. Each test runs a script, which its workers can import."""

import ast
import subprocess
import sys
import textwrap

import pytest
from looking import MB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

START = """
import gc, multiprocessing, os, subprocess, sys, time, numpy as np, psutil, tensorscope as ts
from concurrent.futures import ProcessPoolExecutor
kept = []
def keep(megabytes): kept.append(np.ones(megabytes * 125_000)); time.sleep(0.2)
def holders(snapshot):
    return sorted([str(each) for each in child.holders] for child in snapshot.children)
def findings(kind): return [each for each in ts.snapshot().findings if each.kind == kind]
def anonymous():
    '''Of this process and its descendants, with each page counted once.'''
    texts = (open(f"/proc/{each.pid}/smaps_rollup").read() for each in
             [psutil.Process(), *psutil.Process().children(True)] if each.status() != "zombie")
    return sum(1024 * int(text.split("Pss_Anon:")[1].split()[0]) for text in texts)
"""
DATASET = """
from torch.utils.data import DataLoader
class Data:
    def __init__(self, rows): self.rows = rows
    def __len__(self): return 100
    def __getitem__(self, index): return len(str(list(self.rows[index * 2000 :][:2000])))
def loading(rows, workers=2):
    options = {"persistent_workers": True, "multiprocessing_context": "fork"}
    return DataLoader(Data(rows), batch_size=5, num_workers=workers, **options)
"""


@pytest.fixture
def said(tmp_path):
    def said(source, definitions=""):
        main = textwrap.indent(textwrap.dedent(source), "    ")
        (script := tmp_path / "job.py").write_text(
            f"{START}{definitions}\nif __name__ == '__main__':{main}"
        )
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return [ast.literal_eval(line) for line in done.stdout.splitlines()]

    return said


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_an_idle_pools_figure_is_what_its_fix_frees(said, method):
    (stated, freed, fix, left), why = said(f"""
        shared = np.ones(10**7), [str(number) for number in range(500_000)]
        multiprocessing.set_forkserver_preload(["numpy", "tensorscope"])
        jobs = {{"pool": multiprocessing.get_context({method!r}).Pool(3)}}
        jobs["pool"].map(keep, [40] * 3)
        why = str(ts.why("jobs"))
        (finding,), before = findings("idle-pool"), anonymous()
        exec(finding.fix)
        print((finding.nbytes, before - anonymous(), finding.fix, holders(ts.snapshot())))
        print(repr(why))
    """)
    assert stated == pytest.approx(freed, rel=0.1)
    assert freed > 120 * MB
    assert (fix, ["jobs"] in left) == ("jobs['pool'].close(); jobs['pool'].join()", False)
    assert "MB in 3 child processes" in why


def test_each_kind_of_child_is_under_what_keeps_it(said):
    found, busy, loaded = said("""
        fork = multiprocessing.get_context("fork")
        pool, executor = fork.Pool(1), ProcessPoolExecutor(1, fork)
        executor.submit(keep, 30).result(); executor.submit(time.sleep, 4)
        (process := fork.Process(target=time.sleep, args=(60,), daemon=True)).start()
        fork.Process(target=time.sleep, args=(60,), daemon=True).start()
        shell = subprocess.Popen("cat; true", shell=True, stdin=subprocess.PIPE)
        if not os.fork():
            time.sleep(4); os._exit(0)
        time.sleep(0.3)
        snapshot = ts.snapshot()
        print(holders(snapshot)); print(findings("idle-pool"))
        snapshot.save(path := __file__ + ".tensorscope")
        print(ts.load(path).children == snapshot.children and str(ts.load(path)) == str(snapshot))
    """)
    expected = [[], ["executor"], ["module multiprocessing"], ["pool"], ["process"]]
    assert (found, busy, loaded) == ([*expected, ["shell"], ["shell"]], [], True)


def test_what_the_parent_writes_is_not_blamed_on_children(said):
    growth, copying, why = said("""
        fork, rows = multiprocessing.get_context("fork"), [str(n) * 9 for n in range(400_000)]
        first = fork.Pool(1); first.apply(keep, [60]); sum(map(len, rows))
        second = fork.Pool(1); second.apply(keep, [60]); time.sleep(0.3)
        before = ts.snapshot(); sum(map(len, rows))
        print([each.kind for each in ts.snapshot().diff(before).findings if "child" in each.kind])
        print(findings("copy-on-write"))
        job = subprocess.Popen("cat", stdin=subprocess.PIPE)
        print(repr(str(ts.why("job"))))
    """)
    assert (growth, copying) == ([], [])
    assert "which deleting it would not end" in why


def test_joblibs_workers_can_be_ended(said):
    pytest.importorskip("joblib")
    assert said("""
        import joblib
        joblib.Parallel(2)(joblib.delayed(np.linalg.norm)(np.ones(9)) for _ in range(8))
        (finding,) = findings("idle-pool")
        exec(finding.fix)
        print((list(map(str, finding.holders)), findings("idle-pool")))
    """) == [(["module joblib"], [])]


def test_leaks_and_diff_see_growth_in_workers(said):
    (leak, holder), grown, healthy = said("""
        pool = multiprocessing.get_context("fork").Pool(1)
        report = ts.leaks(lambda: pool.apply(keep, [16]), repeat=3)
        print((report.bytes_per_call, str(*report.findings[0].holders)))
        before = ts.snapshot(); pool.apply(keep, [40])
        print(ts.snapshot().diff(before).findings[0].nbytes)
        print(str(ts.leaks(lambda: pool.apply(sum, [[1]]), repeat=3)).startswith("No leak"))
    """)
    assert (leak, holder) == (pytest.approx(16 * MB, rel=0.1), "pool")
    assert (grown, healthy) == (pytest.approx(40 * MB, rel=0.1), True)


def test_copying_is_named_and_arrays_and_unread_lists_are_silent(said):
    pytest.importorskip("torch")
    (message, stated, grown), early, in_arrays = said(
        """
        unread = [str(number) * 9 for number in range(200_000)]
        loader = loading([{"file": f"{number:030}"} for number in range(200_000)])
        gc.freeze()
        before = anonymous()
        for _ in (batches := iter(loader)): pass
        grown = anonymous() - before
        (finding,) = findings("copy-on-write")
        print((finding.message, finding.nbytes, grown))
        print(holders(ts.snapshot()))
        del loader, batches
        loader = loading(np.array([f"{number:030}" for number in range(200_000)]))
        for _ in loader: pass
        print(findings("copy-on-write"))
        """,
        DATASET,
    )
    assert message.startswith("`loader.dataset.rows` is being copied into 2 forked workers")
    assert 0.7 * grown < stated < 2.5 * grown  # once one has a copy, the other has the original
    assert (early, in_arrays) == ([["loader", "batches"]] * 2, [])


def test_kept_batches_descriptors_are_closed_by_the_fix(said):
    pytest.importorskip("torch")
    assert said("""
        from torch.utils.data import DataLoader
        labels = list(DataLoader(range(1200), 8, num_workers=1, multiprocessing_context="fork"))
        again = labels
        (finding,), before = findings("open-descriptors"), len(os.listdir("/proc/self/fd"))
        print((finding.nbytes, ts.snapshot().variables["labels"].held_bytes))
        exec(finding.fix)
        print((before - len(os.listdir("/proc/self/fd")), findings("open-descriptors")))
    """) == [(150 * 64, 150 * 64), (150, [])]


def test_elsewhere_a_child_that_cannot_be_named_is_listed_and_nothing_is_kept(said):
    definitions = """
from tensorscope.capture import children, descendants
children.descendants = descendants._by_psutil
def refuse(process):
    error = OSError("as psutil raises it on Windows, in a cycle with this frame")
    raise error
psutil.Process.name = refuse
def grow():
    samples = np.ones(4)
    verdict = ts.inplace("samples.resize(8)").verdict
    samples.resize(8)
    return verdict
"""
    source = """
        gc.disable()
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
            print([(each.pid == child.pid, each.name) for each in ts.snapshot().children])
            print([grow()])
    """
    assert said(source, definitions) == [[(True, "unnamed")], ["safe"]]
