"""Every example in the manual runs in a real kernel, and prints what the page says."""

import importlib.util
import re
import shlex
import subprocess
import sys
import sysconfig
import textwrap

import numpy as np
import pytest
from kernels import Kernel
from manual.stages import CHECKOUT, PRELUDE, STAGES

from tensorscope.browser import bundle

PAGES = {path.name: path for path in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]}
GUARD = "tensorscope._native.linux.guard.watch"
NEEDS = {
    "dask.md": ["distributed"],
    "native-bugs.md": [GUARD],
    "recipes.md": [GUARD],
    "tracking.md": ["matplotlib"],
}
# Its report is of a larger cluster than is worth starting. tests/workers checks such reports.
UNCOMPARED = "dask.md"

# Serial numbers, addresses and the size of the interpreter differ from run to run.
VARYING = re.compile(
    r"(In|Out)\[\d+\]|0x[0-9a-f]+|handle \d+|\d+ paths|^.* resident = .*$", re.MULTILINE
)


def blocks_of(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def exchanges(transcript):
    """Each cell of a transcript, with the text under it."""
    for part in re.split(r"^In \[\d+\]: ", transcript, flags=re.MULTILINE)[1:]:
        source, _, shown = re.sub(r"\n +\.\.\.: ", "\0", part).partition("\n")
        yield source.replace("\0", "\n"), shown


def assert_shows(output, expected):
    """The page may leave lines out, and wrap the others."""

    def plain(text):
        return " ".join(VARYING.sub("_", text).split())

    assert not re.search(r"^%+\w+:", output.stderr, re.MULTILINE)
    for line in expected.splitlines():
        assert plain(line) in plain(f"{output.stdout}\n{output.text}")


def run_commands(script, folder):
    for program, *arguments in (shlex.split(line, comments=True) for line in script.splitlines()):
        if program == "tensorscope":
            subprocess.run([sys.executable, "-m", program, *arguments], cwd=folder, check=True)
        elif program == "make":  # these set up environments, so only ask if there is such a target
            targets = subprocess.check_output(["make", "-s", "help"], cwd=CHECKOUT, text=True)
            assert re.search(rf"^{arguments[0]} ", targets, re.MULTILINE)


def build_faulty(folder):
    include = sysconfig.get_path("include")
    source = CHECKOUT / "tests/sanitize/faulty.c"
    command = ["cc", "-shared", "-fPIC", f"-I{include}", source, "-o", folder / "faulty.so"]
    subprocess.run(command, check=True)


@pytest.mark.parametrize(
    "page", [page for page in sorted(PAGES) if blocks_of(page) and page != "pytest.md"]
)
def test_examples(page, tmp_path):
    for module in NEEDS.get(page, ()):
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"it needs {module}")
    if page == "inplace.md" and np.__version__ < "2":
        pytest.skip("NumPy 1 reuses other temporaries")
    if page == "widgets.md" and not bundle.is_built():
        pytest.skip("this build has no front end")
    if page == "native-bugs.md":
        build_faulty(tmp_path)

    with Kernel(tmp_path) as kernel:
        output = kernel.run(PRELUDE)
        for cell in STAGES.get(page, ()):
            kernel.attempt(cell)  # some raise, to leave a traceback
        kernel.run("import gc; gc.collect();")
        for language, block in blocks_of(page):
            if language == "sh":
                run_commands(block, tmp_path)
            elif language != "text":
                output = kernel.run(block)
            elif block.startswith("In ["):
                for source, shown in exchanges(block):
                    assert_shows(kernel.run(source), "" if page == UNCOMPARED else shown)
            else:
                assert_shows(output, block)
        kernel.run("'client' in globals() and client.shutdown();")


def test_the_examples_of_tests(tmp_path):
    examples = [block for language, block in blocks_of("pytest.md") if language == "python"]
    stage = map(textwrap.dedent, STAGES["pytest.md"])
    (tmp_path / "test_page.py").write_text("\n".join(["import numpy as np", *stage, *examples]))
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert re.search(rb"4 passed|3 passed, 1 skipped", done.stdout), done.stdout.decode()


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "path", [*PAGES.values(), *CHECKOUT.glob("notebooks/*.ipynb")], ids=lambda path: path.name
)
def test_links(path):
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
