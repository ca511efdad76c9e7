"""A deep scan states about what deleting really frees, and its failures cost only the estimate."""

import ctypes.util
import textwrap

import pytest
from looking import MB


def test_six_objects_in_an_aged_process_beside_a_thread_that_allocates(said):
    stated, freed, report, breakdown = said("""
        import sqlite3, zlib
        def database():
            connection = sqlite3.connect(":memory:")
            connection.execute("create table t (x)")
            connection.executemany("insert into t values (randomblob(?))", [(1000,)] * 20_000)
            return connection
        makers = {
            "flat": lambda: Store("flat", 20 * MB, 50 * MB),
            "tree": lambda: Store("tree", 20 * MB),
            "chain": lambda: Store("chain", 20 * MB),
            "many": lambda: [Store("flat", 10_000) for _ in range(2000)],
            "database": database,
            "streams": lambda: [zlib.compressobj(9, memLevel=9) for _ in range(150)],
        }
        namespace = {name: make() for name, make in makers.items()}
        for name in ("tree", "database", "many"):
            namespace[name] = makers[name]()
        resident()
        stop = ctypes.c_int(0)
        threading.Thread(target=library.churn, args=[ctypes.byref(stop)], daemon=True).start()
        snapshot = ts.snapshot(namespace)
        stop.value = 1
        stated = {name: each.native_bytes for name, each in snapshot.variables.items()}
        assert snapshot.buffer_bytes < MB and not any(map(snapshot.freed_by, namespace))
        freed = {name: freed_by_deleting(namespace, name, name == "tree") for name in makers}
        say(stated, freed, snapshot, snapshot.breakdown)
    """)
    assert stated == pytest.approx(freed, rel=0.1)
    assert breakdown["unknown"] < 0.05 * sum(breakdown.values())
    for name in ("hoard::Flat at flat.handle", "hoard::Tree", "hoard::Chain", "sqlite3 blocks"):
        assert name in report


def test_why_diff_views_and_files_have_the_blocks(said, tmp_path):
    answer, native, grown, reloaded, blocks, row = said(f"""
        stores = [Store("flat", 20 * MB)]
        before = ts.snapshot()
        stores.append(Store("flat", 30 * MB)); first = stores[0]
        after = ts.snapshot()
        after.save({str(tmp_path / "file")!r})
        answer = ts.why("stores")
        row = after._source().view["rows"][0]
        grown = [(f.kind, f.nbytes, f.holders[0].name) for f in after.diff(before).findings]
        reloaded = ts.load({str(tmp_path / "file")!r})
        assert (str(reloaded), reloaded.breakdown) == (str(after), after.breakdown)
        blocks = [(b["place"], b["nbytes"]) for b in answer._source().view["graph"]["blocks"]]
        say(answer, answer.native_bytes, grown, reloaded.why("stores"), blocks, row)
    """)
    assert answer.startswith("Deleting `stores` frees about 30 MB of about 50 MB of native memory.")
    assert "stores[*].handle.<native memory>" in answer
    assert answer.endswith("To free it: del stores, first")
    assert (reloaded, native) == (answer, pytest.approx(50 * MB, rel=0.01))
    assert grown == [["native-growth", pytest.approx(30 * MB, rel=0.01), "stores"]]
    assert blocks == [["native", pytest.approx(each * MB, rel=0.01)] for each in (30, 20)]
    assert (row["name"], row["estimated"]) == ("stores", True)


def test_what_two_objects_share_is_freed_by_neither(said):
    (answer,) = said("""
        a = Store("sharer", 30 * MB); b = Store("sharer", 0, a.handle)
        say(ts.why("a"))
    """)
    assert "of about 30 MB of native memory. 2 holders" in answer
    assert answer.endswith("del a, b")


def test_blocks_of_a_librarys_globals_and_of_nobody(said):
    findings, report = said("""
        import hoard
        library.keep(30 * MB)
        thread = threading.Thread(target=lambda: [library.lose(2 * MB) for _ in range(10)])
        with ts.track():
            thread.start(); thread.join()
        snapshot = ts.snapshot(deep=True)
        say([(f.kind, f.nbytes, f.site and f.site.line) for f in snapshot.findings], snapshot)
    """)
    ((kind, nbytes, line),) = findings
    assert (kind, line) == ("native-leak", 9)
    assert 10 * MB <= nbytes < 20.1 * MB  # A stale word may still point into some of them.
    assert "about 30 MB   module hoard" in report


def test_it_runs_by_default_only_where_it_would_change_the_answer(said):
    (scans,) = said("""
        from tensorscope.capture import deep_scan
        scans, scan = [], deep_scan.scan
        deep_scan.scan = lambda *arguments: scans.append(True) or scan(*arguments)
        def scanned(ask):
            scans.clear(); ask()
            return bool(scans)
        small, x = Store("flat", 1000), np.ones(10)
        results = [scanned(lambda: ts.snapshot({"small": small}))]
        large = Store("flat", 40 * MB)
        results += [
            scanned(lambda: ts.snapshot({"x": x, "lock": threading.Lock(), "type": x.dtype})),
            scanned(lambda: ts.why("x")),
            scanned(lambda: ts.snapshot({"large": large}, deep=False)),
            scanned(lambda: ts.snapshot({"large": large})),
            scanned(lambda: ts.why([large])),
            scanned(lambda: ts.snapshot({}, deep=True)),
        ]
        say(results)
    """)
    assert scans == [False] * 4 + [True] * 3


OBSTACLES = {
    "refused to copy": """
        from tensorscope.capture import deep_scan
        class Refused(deep_scan.FrozenCopy):
            def start(self, *arguments, **options): raise OSError(11, os.strerror(11))
        deep_scan.FrozenCopy = Refused
    """,
    "needs Linux": "from tensorscope.capture import deep_scan; deep_scan.FrozenCopy = None",
    "too little memory": """
        from tensorscope.capture import deep_scan, gauges
        deep_scan.gauges = type(gauges)("gauges"); deep_scan.gauges.room_bytes = lambda: 100_000
    """,
    "not understood": """
        from tensorscope.capture import allocators
        figures = allocators.malloc_figures
        allocators.malloc_figures = lambda: figures()._replace(used=10**10)
    """,
    "misread": """
        from tensorscope.capture import deep_scan
        class Crashing(deep_scan.FrozenCopy):
            def start(self, *arguments, **options):
                super().start(*arguments, **options)
                os.kill(int(open(f"/proc/self/task/{os.getpid()}/children").read()), 11)
        deep_scan.FrozenCopy = Crashing
    """,
    "took too long": """
        from tensorscope.capture import deep_scan
        deep_scan._PATIENCE_SECONDS = deep_scan._PATIENCE_PER_BYTE = 0
    """,
}
ASK = """
x = Store("flat", 40 * MB)
answer, report = ts.why("x"), ts.snapshot()
say(str(answer).splitlines()[0], report, open(f"/proc/self/task/{os.getpid()}/children").read())
"""


@pytest.mark.parametrize("reason", OBSTACLES)
def test_where_it_cannot_run_the_size_says_so(said, reason):
    headline, report, children = said(textwrap.dedent(OBSTACLES[reason]) + ASK)
    assert "of Python objects, and its native memory is not measured since" in headline
    assert reason in headline
    assert "The native memory of `x` is not measured since" in report
    assert children == ""


def test_under_another_malloc_the_size_says_so(said):
    if (path := ctypes.util.find_library("tcmalloc_minimal")) is None:
        pytest.skip("tcmalloc is not installed")
    assert "needs glibc's malloc" in said(ASK, LD_PRELOAD=path)[0]


def test_an_interrupt_ends_the_copy_and_no_handler_hears_of_it(said):
    outcome, children, heard, later = said("""
        import signal, time
        heard, x = [], Store("tree", 40 * MB)
        signal.signal(signal.SIGCHLD, lambda *event: heard.append("SIGCHLD"))
        os.register_at_fork(before=lambda: heard.append("fork"))
        sleep, time.sleep = time.sleep, lambda seconds: signal.raise_signal(signal.SIGINT)
        try:
            outcome = ts.snapshot(deep=True)
        except KeyboardInterrupt:
            outcome = "interrupted"
        time.sleep = sleep
        children = open(f"/proc/self/task/{os.getpid()}/children").read()
        say(outcome, children, heard, ts.why("x").native_bytes)
    """)
    assert (outcome, children, heard) == ("interrupted", "", [])
    assert later == pytest.approx(40 * MB, rel=0.05)


def test_a_stale_word_does_not_win_a_block_that_leads_to_another_package(said):
    (found,) = said("""
        calloc = ctypes.CDLL(None).calloc
        calloc.restype = ctypes.c_void_p
        def block(*words):
            address = calloc(1, 64)
            (ctypes.c_size_t * len(words)).from_address(address)[:] = words
            return address
        def build():
            ours, theirs = ctypes.cast(library.flat, ctypes.c_void_p).value, id(np.ndarray)
            data = ctypes.memset(calloc(1, 20 * MB), 1, 20 * MB)
            group = block(0, block(ours, data))
            return block(ours, block(0, group)), block(theirs, group)
        owner, other = map(ctypes.c_void_p, build())
        variables = ts.snapshot({"owner": owner, "other": other}, deep=True).variables
        say({name: round(each.native_bytes / MB) for name, each in variables.items()})
    """)
    assert (found["owner"], found.get("other", 0)) == (20, 0)
