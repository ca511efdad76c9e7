"""Short ways to ask a snapshot about a test's namespace."""

import gc
import subprocess
import sys
import textwrap

import tensorscope as ts

MB = 1_000_000


def only_buffer(namespace, nbytes):
    """The snapshot, and its one buffer of this size."""
    if gc.isenabled():
        gc.collect()
    snapshot = ts.snapshot(namespace)
    found = []
    for buffer in snapshot.buffers:
        if buffer.nbytes < nbytes:
            break
        if buffer.nbytes == nbytes:
            found.append(buffer)
    assert len(found) == 1, f"{len(found)} buffers of {nbytes:,} bytes in\n{snapshot}"
    assert snapshot.notes == ()
    return snapshot, found[0]


def rows_of(report):
    """What a snapshot's report says below its totals."""
    return str(report).split("\n\n", 1)[1]


def holders_of(namespace, nbytes):
    return sorted(holder.name for holder in only_buffer(namespace, nbytes)[1].holders)


def paths_to(namespace, nbytes):
    snapshot, buffer = only_buffer(namespace, nbytes)
    return sorted(path.expression for path in snapshot.why(buffer).paths)


def in_new_process(source, **options):
    """What the source prints."""
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
