"""Run 2,000 cells in JupyterLab, with the panel open, tracking on and two threads allocating.

The same cells then run without tensorscope, since IPython's own history grows too.
"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from browser.lab import Lab, Server, chromium

# The table of cells is full after 1,000, so the second half shows whether anything else grows.
CELLS = 2000
READINGS = 4
# An ipywidget lives until it is closed, so only the first cells make any.
CELLS_WITH_WIDGETS = 500

START = """
import collections, ctypes, gc, sys, threading, time
import numpy as np, psutil

recent = collections.deque(maxlen=8)
running = threading.Event()
running.set()

def churn():
    while running.wait():
        scratch = np.ones(50_000) * 2
        del scratch
        time.sleep(0.002)

def reading():
    running.clear()
    time.sleep(0.1)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    figures = psutil.Process().memory_info().rss, sys.getallocatedblocks()
    running.set()
    return "%d %d" % figures

for _ in range(2):
    threading.Thread(target=churn, daemon=True).start()
"""
RUN_AGAIN = """async (source) => {
    jupyterapp.shell.currentWidget.content.activeCell.model.sharedModel.source = source;
    await jupyterapp.commands.execute("notebook:run-cell");
}"""


def soak(lab, *, is_watched):
    """Yields the cells so far, the resident bytes and the interpreter's blocks."""
    lab.run(START)
    if is_watched:
        lab.run("%load_ext tensorscope\n%track on")
        lab.page.locator(".jp-SideBar [data-id='tensorscope-panel']").click()
        lab.panel.locator(".ts-holders").wait_for()
    lab.run("pass")
    for number in range(1, CELLS + 1):
        source = f"recent.append(np.full(100_000, {number}) + 1)"
        if is_watched and number % 25 == 0 and number <= CELLS_WITH_WIDGETS:
            source += "\n%mem\n%why recent"
        lab.page.evaluate(RUN_AGAIN, source)
        lab.received.clear()
        if number % (CELLS // READINGS) == 0:
            lab.page.evaluate(RUN_AGAIN, "print(reading())")
            output = lab.page.locator(".jp-Cell.jp-mod-active .jp-OutputArea-output pre")
            yield number, *map(int, output.text_content().split())


def main():
    with tempfile.TemporaryDirectory() as home, Server(Path(home)) as server, chromium() as browser:
        for kernel in ("python3", "without-tensorscope"):
            lab = Lab(browser, server).start(f"{kernel}.ipynb", kernel=kernel)
            print(f"{kernel}\n{'cells':>7}{'resident':>12}{'Python blocks':>16}")
            for cells, resident, blocks in soak(lab, is_watched=kernel == "python3"):
                print(f"{cells:7,}{resident / 1e6:9.1f} MB{blocks:16,}", flush=True)
            lab.close()


if __name__ == "__main__":
    main()
