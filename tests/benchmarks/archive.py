"""What saving, loading and gathering cost.

    python tests/benchmarks/archive.py [CONTAINERS]   # save and load, beside the snapshot
    python tests/benchmarks/archive.py --workers      # the client's memory; needs distributed

Times are the medians of five runs, in CPU seconds.
"""

import argparse
import gc
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import tensorscope as ts
from tensorscope import load, snapshot_workers
from tensorscope.model.units import format_bytes

WORKERS = 8
GROW = """
import sys, numpy
sys.modules["grown"] = grown = type(sys)("grown")
grown.arrays = [numpy.ones({nbytes}, "u1") for _ in range({count})]
"""


def cpu_seconds(function):
    def once():
        start = time.process_time()
        function()
        return time.process_time() - start

    return statistics.median(once() for _ in range(5))


def measure_files(containers):
    import workload

    namespace = workload.build(containers)
    snapshot = ts.snapshot(namespace)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workload.tensorscope")
        times = {
            "snapshot": cpu_seconds(lambda: ts.snapshot(namespace)),
            "save": cpu_seconds(lambda: snapshot.save(path)),
            "load": cpu_seconds(lambda: load(path)),
        }
        print(f"{containers:,} containers: a file of {format_bytes(path.stat().st_size)}")
    for name, seconds in times.items():
        print(f"  {name:8} {seconds:7.3f} s  {seconds / times['snapshot']:5.2f}× the snapshot")


def measure_gathering():
    from distributed import Client

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=WORKERS, memory_limit=0, **options) as client:
        snapshot_workers(client)  # imports
        print(f"{WORKERS} workers. The scheduler shares the client's process, and is counted.")
        print(f"{'on each worker':>22} {'buffers':>9} {'sent':>9} {'kept':>9} {'peak':>9}")
        for count, nbytes in (10, 100_000), (10, 10_000_000), (100_000, 1000):
            source = GROW.format(count=count, nbytes=nbytes)
            client.run(lambda source=source: exec(source, {}))
            gc.collect()
            tracemalloc.start()
            workers = snapshot_workers(client, timeout=300)
            str(workers)
            gc.collect()
            kept, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            sent = sum(map(len, workers._files.values()))
            sizes = (
                f"{format_bytes(size):>9}" for size in (WORKERS * count * nbytes, sent, kept, peak)
            )
            print(f"{f'{count:,} × {format_bytes(nbytes)}':>22}", *sizes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("containers", nargs="?", type=int, default=1_000_000)
    parser.add_argument("--workers", action="store_true")
    options = parser.parse_args()
    measure_gathering() if options.workers else measure_files(options.containers)
