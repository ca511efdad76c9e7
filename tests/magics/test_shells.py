"""Shells unlike the newest IPython's: Colab's, one with subshells, and one that lacks a part."""

import time

import pytest
from kernels import HOLDERS, TIMEOUT

# Colab's formatters, as far as they keep the last data frame.
COLAB = '''
import sys, types
def module(name, source):
    sys.modules[name] = types.ModuleType(name)
    exec(source, vars(sys.modules[name]))
    return sys.modules[name]
chart = module("google.colab._quickchart_hint_button", """
class Cache: pass
_df_cache = Cache()
_df_cache._last_noninteractive_df = {}
""")
table = module("google.colab._interactive_table_hint_button", """
_last_noninteractive_df = {}
def to_html(frame):
    _last_noninteractive_df["df-1"] = frame.copy(deep=False)
    chart._df_cache._last_noninteractive_df["df-2"] = frame
""")
table.chart = chart
import pandas as pd
get_ipython().display_formatter.formatters["text/html"].for_type(pd.DataFrame, table.to_html)
del table, chart
'''


def test_colabs_last_displayed_frame_is_part_of_out(notebook):
    pytest.importorskip("pandas")
    notebook.run(COLAB, "import weakref; data = np.ones(2_000_000); probe = weakref.ref(data)")
    notebook.run("display(pd.DataFrame(data, copy=False))", "del data")
    assert notebook.value(HOLDERS) == ["Out"]
    assert notebook.run("%free out").text.startswith("Freed 16 MB")
    assert notebook.value("probe() is None")


def test_a_shell_that_cannot_number_its_cells_still_answers(notebook):
    notebook.run("np.ones(2_000_000)", "%track on")
    notebook.run("""
        from tensorscope.adapters.ipython import cells, heap
        numbers, cells.cell_numbers, heap.cell_numbers = cells.cell_numbers, None, None
        x = np.ones(100_000)
    """)
    try:
        assert notebook.value(HOLDERS) == ["Out"]
        version = notebook.value("__import__('IPython').__version__")
        assert f"(TypeError) in IPython {version}" in notebook.run("%mem").text
        assert f"cells are not numbered in IPython {version}" in notebook.run("%track").text
        assert notebook.run("%why x").text.startswith("Deleting `x` frees 800 kB")
    finally:
        notebook.run("cells.cell_numbers = heap.cell_numbers = numbers", "%track off")


def test_reloading_says_that_tracking_has_stopped(notebook):
    notebook.run("%track on")
    assert notebook.run("%reload_ext tensorscope").stderr.startswith("Tracking has stopped.")
    assert notebook.run("%reload_ext tensorscope").stderr == ""


def reply_to(channel, request):
    while True:
        reply = channel.get_msg(TIMEOUT)
        if reply["parent_header"]["msg_id"] == request["header"]["msg_id"]:
            return reply["content"]


def test_a_subshell_looks_without_ending_the_running_cell(notebook, tmp_path):
    if pytest.importorskip("ipykernel").version_info < (7,):
        pytest.skip("subshells came with ipykernel 7")
    client, begun, asked = notebook.client, tmp_path / "begun", tmp_path / "asked"

    def send(channel, kind, content, **header):
        message = client.session.msg(kind, content)
        message["header"].update(header)
        channel.send(message)
        return message

    def execute(code, **header):
        content = {"code": code, "silent": False, "store_history": True}
        return send(client.shell_channel, "execute_request", content, **header)

    request = send(client.control_channel, "create_subshell_request", {})
    subshell = reply_to(client.control_channel, request)["subshell_id"]
    notebook.run("import os, time", "%track on")
    cell = execute(
        f"first = np.ones(1_000_000); open({str(begun)!r}, 'w').close()\n"
        f"while not os.path.exists({str(asked)!r}): time.sleep(0.01)\n"
        "second = np.ones(10_000_000)"
    )
    while not begun.exists():
        time.sleep(0.01)
    look = execute("seen = %mem -o", subshell_id=subshell)
    assert reply_to(client.shell_channel, look)["status"] == "ok"
    asked.touch()
    assert reply_to(client.shell_channel, cell)["status"] == "ok"

    notebook.run("run = %track -o off")
    assert notebook.value("[cell.allocated_bytes for cell in run.cells]") == [88_000_000]
    assert notebook.value("seen.variables['first'].freed_bytes") == 8_000_000
