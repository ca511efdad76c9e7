"""Measure what widgets send, and how soon they are painted, in JupyterLab and Chromium."""

import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from browser.lab import Lab, Server, chromium

SIZES = (100, 100_000)
ROUNDS = 7
BUNDLE_MARK = b"Waiting for the kernel"

# From the request to run a cell until the frame after its view is complete.
TIME_TO_PAINT = """async ([source, ready]) => {
    const { content } = jupyterapp.shell.currentWidget;
    content.model.sharedModel.addCell({ cell_type: "code", source });
    content.activeCellIndex = content.widgets.length - 1;
    await content.scrollToCell(content.activeCell);
    const frame = () => new Promise(requestAnimationFrame);
    await frame();
    const start = performance.now();
    const running = jupyterapp.commands.execute("notebook:run-cell");
    while (!content.activeCell.node.querySelector(ready)) await frame();
    await frame();
    const elapsed = performance.now() - start;
    await running;
    await jupyterapp.commands.execute("notebook:clear-cell-output");
    return elapsed;
}"""
VIEWS = {
    "overview": ("ts.snapshot()", ".ts-tile"),
    "graph": ("ts.why('data')", ".ts-box"),
}


def measure(lab, question, ready):
    """By size: the largest message, and the times to paint without and with the heap's walk."""
    figures = {size: ([], [], []) for size in SIZES}
    for _ in range(ROUNDS):
        for size in SIZES:
            messages, shown, asked = figures[size]
            lab.run(f"data = {{f'key {{n}}': np.empty(64 + n % 7) for n in range({size})}}")
            lab.run(f"result = {question}; repr(result);")
            lab.received.clear()
            shown.append(lab.page.evaluate(TIME_TO_PAINT, ["display(result.widget())", ready]))
            messages.append(max(map(len, lab.received)))
            asked.append(lab.page.evaluate(TIME_TO_PAINT, [f"display({question}.widget())", ready]))
    return [(max(each[0]), *map(statistics.median, each[1:])) for each in figures.values()]


def main():
    with tempfile.TemporaryDirectory() as home, Server(Path(home)) as server, chromium() as browser:
        lab = Lab(browser, server).start()
        lab.run("import numpy as np, tensorscope as ts; data = np.ones(9)")
        lab.received.clear()
        lab.widget("for _ in range(10): display(ts.why('data').widget())").nth(9).wait_for()
        copies = [len(frame) for frame in lab.received if BUNDLE_MARK in frame]
        print(f"Ten widgets sent the bundle {len(copies)} time(s): {sum(copies) / 1000:.0f} kB")
        lab.command("notebook:clear-cell-output")

        print(f"{'':10}{'buffers':>9}{'message':>10}{'first paint':>13}{'with the walk':>15}")
        for name, (question, ready) in VIEWS.items():
            small, large = measure(lab, question, ready)
            for size, (nbytes, shown, asked) in zip(SIZES, (small, large), strict=True):
                print(f"{name:10}{size:9,}{nbytes / 1000:7.1f} kB{shown:10.0f} ms{asked:12.0f} ms")
            print(f"{'ratio':>19}{'':10}{large[1] / small[1]:12.2f}×{large[2] / small[2]:14.2f}×")
        lab.close()


if __name__ == "__main__":
    main()
