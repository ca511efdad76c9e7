"""Run a notebook in a new kernel of this Python. The file is only read."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from tensorscope.errors import Error, UnsupportedError, UsageError
from tensorscope.render.document import printable

try:
    import nbformat
    from jupyter_client.kernelspec import KernelSpec
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, DeadKernelError
except ImportError as error:
    raise UnsupportedError(
        f"Running a notebook needs {error.name}: pip install nbclient ipykernel"
    ) from None


class _ThisPython(AsyncKernelManager):
    """Ignores the notebook's kernel name, since the kernel must be able to import tensorscope."""

    @property
    def kernel_spec(self) -> KernelSpec:
        launch = [sys.executable, "-Xfrozen_modules=off", "-m", "ipykernel_launcher"]
        return KernelSpec(argv=[*launch, "-f", "{connection_file}"], language="python")


def run_notebook(path: Path, top: int, as_json: bool) -> tuple[str, bool]:
    """Returns the report, and whether every cell succeeded."""
    notebook = _read(path)
    with tempfile.TemporaryDirectory(prefix="tensorscope-") as folder:
        manager = _ThisPython(connection_file=os.path.join(folder, "kernel.json"))
        if os.name == "posix":
            manager.transport, manager.ip = "ipc", os.path.join(folder, "socket")
        client = NotebookClient(
            notebook,
            km=manager,
            timeout=None,
            store_widget_state=False,
            resources={"metadata": {"path": str(path.absolute().parent)}},
            extra_arguments=[
                "--HistoryManager.hist_file=:memory:",
                "--IPKernelApp.log_level=CRITICAL",  # it logs its own shutdown as an error
            ],
        )
        report = Path(folder, "report")
        with client.setup_kernel(cleanup_kc=True):
            try:
                succeeded = _run_cells(client)
                call = f"write_report({str(report)!r}, {top}, {as_json})"
                _run_silently(client, f"from tensorscope.frontends.cli.report import *; {call}")
            except DeadKernelError:
                raise Error("The kernel died, so there is no memory to report on.") from None
        return report.read_text(encoding="utf-8"), succeeded


def _read(path: Path) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a notebook, as it is not JSON: {error}.") from None
    if not isinstance(content, dict) or "nbformat" not in content:
        raise UsageError(f"{path} is JSON, but not a notebook.")
    try:
        with warnings.catch_warnings(action="ignore"):
            notebook = nbformat.convert(nbformat.reader.reads(json.dumps(content)), 4)  # type: ignore[no-untyped-call]
        # Only the code matters, so a flaw in saved outputs or metadata is no reason to stop.
        return nbformat.v4.new_notebook(cells=list(map(_copy_code, notebook.cells)))  # type: ignore[no-untyped-call]
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"{path} is not a notebook that can be read: {reason}") from None


def _copy_code(cell: Any) -> Any:
    source = cell["source"] if cell["cell_type"] == "code" else ""
    tags = [tag for tag in cell.get("metadata", {}).get("tags", ()) if isinstance(tag, str)]
    return nbformat.v4.new_code_cell(source, metadata={"tags": sorted(set(tags))})  # type: ignore[no-untyped-call]


def _run_cells(client: NotebookClient) -> bool:
    """Stops at the first cell that raises, unless that is tagged raises-exception."""
    cells = [(index, cell) for index, cell in enumerate(client.nb.cells) if cell.source.strip()]
    for count, (index, cell) in enumerate(cells, 1):
        first_line = printable(cell.source.strip().splitlines()[0])
        print(f"[{count}/{len(cells)}] {first_line[:70]}", file=sys.stderr, flush=True)
        try:
            client.execute_cell(cell, index)
        except CellExecutionError as error:
            reason = printable(error.evalue.partition("\n")[0])
            print(f"Cell {count} raised {error.ename}: {reason}", file=sys.stderr)
            return False
    return True


def _run_silently(client: NotebookClient, code: str) -> None:
    """Leaves no name in the namespace and no entry in the history."""
    assert client.kc is not None
    request = client.kc.execute(f"exec({code!r}, {{}})", silent=True, store_history=False)
    reply = client.wait_for_reply(request)
    if reply is None or reply["content"]["status"] != "ok":
        reason = reply["content"].get("evalue", "") if reply else "no reply"
        raise Error(f"The kernel could not take a snapshot: {reason}")
