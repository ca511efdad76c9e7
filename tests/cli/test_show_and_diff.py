import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorscope as ts


@pytest.fixture(scope="module")
def taken():
    gc.collect()
    namespace = {"tête": np.ones(5_000_000)[:10], "log": {}}
    before = ts.snapshot(namespace)
    namespace["log"]["</script><img src=x>"] = np.ones(1_000_000)
    return before, ts.snapshot(namespace)


@pytest.fixture
def snapshots(taken):
    before, after = taken
    before.save("before")
    after.save("after")
    return before, after


def test_show_prints_what_the_snapshot_would(snapshots, call):
    assert call("show", "after") == (0, f"{snapshots[1]}\n", "")
    assert call("show", "after", "--json").data == snapshots[1].to_dict()
    assert "log[" in call("show", "after").stdout
    assert "log[" not in call("show", "after", "--top", "1").stdout


def test_diff_takes_the_earlier_first(snapshots, call):
    before, after = snapshots
    assert call("diff", "before", "after") == (0, f"{after.diff(before)}\n", "")
    assert call("diff", "before", "after", "--json").data["findings"][0]["nbytes"] == 8_000_000
    assert call("diff", "after", "before").stdout.startswith("Buffers shrank by 8 MB.")


def test_fail_over_is_about_the_largest_finding(snapshots, call):
    largest = snapshots[0].findings[0].nbytes
    assert call("show", "before", "--fail-over", largest).status == 0
    assert call("show", "before", "--fail-over", largest - 1).status == 1
    assert call("diff", "before", "after", "--fail-over", "8MB").status == 0

    outcome = call("diff", "before", "after", "--json", "--fail-over", "7.5 MB")
    assert (outcome.status, outcome.data["findings"][0]["kind"]) == (1, "growth")
    assert outcome.stderr == (
        "tensorscope: 1 finding over the limit of 7.5 MB. The largest is growth, with 8 MB.\n"
    )


@pytest.mark.parametrize("arguments", [("show", "after"), ("diff", "before", "after")])
def test_html_is_one_page_in_which_keys_stay_text(snapshots, call, arguments):
    assert call(*arguments, "--html", "page.html") == call(*arguments)
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.lower().startswith("<!doctype html>")
    assert "img src=x" in page
    assert "<img src=x>" not in page
    assert 'src="http' not in page
    assert 'href="http' not in page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "required: COMMAND"),
        (["show"], "required: SNAPSHOT"),
        (["show", "missing"], "There is no file missing."),
        (["show", __file__], "is not a tensorscope snapshot."),
        (["diff", "before", "."], ". is a folder."),
        (["show", "after", "--fail-over", "lots"], "'lots' is not a size."),
        (["show", "after", "--top", "0"], "not a positive whole number"),
        (["show", "after", "--html", "no/page.html"], "there is no folder no."),
        (["show", "after", "--html", "pages/"], "pages/ is a folder's name"),
        (["show", "after", "--html", "./after"], "--html would overwrite"),
    ],
)
def test_a_mistake_gets_one_line(snapshots, call, arguments, cause):
    status, stdout, stderr = call(*arguments)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert cause in stderr


def test_an_ascii_terminal_gets_escapes(snapshots, command):
    outcome = command("show", "after", PYTHONIOENCODING="ascii:surrogateescape")
    assert outcome.status == 0
    assert r"t\xeate" in outcome.stdout


def test_a_closed_pipe_is_no_error(snapshots):
    show = [sys.executable, "-m", "tensorscope", "show", "after"]
    with subprocess.Popen(show, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(sys.platform != "linux", reason="writes to /dev/full")
def test_a_full_disk_is_not_mistaken_for_findings(snapshots):
    show = [sys.executable, "-m", "tensorscope", "show", "after"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(show, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "tensorscope: Cannot write the report: No space left on device.\n"
