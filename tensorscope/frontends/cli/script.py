"""Run a script in this process, as `python` would, and take a snapshot before it is gone."""

import builtins
import os
import runpy
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType

from tensorscope.api.limiting import limit
from tensorscope.api.looking import snapshot
from tensorscope.api.tracking import track
from tensorscope.errors import UsageError
from tensorscope.frontends.options import FuseSetting
from tensorscope.model.units import format_bytes
from tensorscope.results.run import Run
from tensorscope.results.snapshot import Snapshot, with_notes

_SMALLEST_PEAK = 50_000_000


def run_script(
    path: Path, arguments: Sequence[str], fuse: FuseSetting | None
) -> tuple[Snapshot, bool]:
    """Also returns whether the script succeeded."""
    code = _compile(path)
    module = _new_main([str(path), *arguments])
    module.__file__ = code.co_filename
    module.__loader__ = SourceFileLoader("__main__", code.co_filename)
    return _run(partial(exec, code, vars(module)), module, fuse)


def run_module(
    name: str, arguments: Sequence[str], fuse: FuseSetting | None
) -> tuple[Snapshot, bool]:
    package = name.partition(".")[0]
    if not package.isidentifier() or package == "__main__" or find_spec(package) is None:
        raise UsageError(f"There is no module named {name}.")
    # `python -m` calls this. The public run_module would empty the globals at the end.
    start = partial(runpy._run_module_as_main, name)  # type: ignore[attr-defined]
    return _run(start, _new_main(["-m", *arguments]), fuse)


def _new_main(argv: list[str]) -> ModuleType:
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __cached__=None)
    # These stay in place afterwards, for the script's threads and exit callbacks.
    sys.modules["__main__"], sys.argv = module, argv
    return module


def _run(
    start: Callable[[], object], module: ModuleType, fuse: FuseSetting | None
) -> tuple[Snapshot, bool]:
    pid, limited = os.getpid(), limit(fuse.size) if fuse else nullcontext()
    with track() as run:
        status = _execute(start, limited)
        if os.getpid() != pid:  # The script has forked, and one report is enough.
            sys.exit(status)
        return _with_peak(snapshot(vars(module)), run), status == 0


def _with_peak(report: Snapshot, run: Run) -> Snapshot:
    """A script that works inside main() has freed nearly everything by its end."""
    if run.peak_bytes < max(2 * report.buffer_bytes, _SMALLEST_PEAK) or not run.peak_lines:
        return report
    top = run.peak_lines[0]
    note = (
        f"Earlier, buffers peaked at {format_bytes(run.peak_bytes)}, "
        f"with {format_bytes(top.nbytes)} from {top.site}."
    )
    return with_notes(report, (*report.notes, note))


def _compile(path: Path) -> CodeType:
    try:
        return compile(path.read_bytes(), str(path.absolute()), "exec", dont_inherit=True)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise UsageError(f"{path}{line}: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{path} is not Python source: {error}.") from None


def _execute(start: Callable[[], object], limited: AbstractContextManager[object]) -> int:
    """Returns the status that Python would exit with."""
    try:
        with limited:
            try:
                start()
                status = 0
            except SystemExit as request:
                status = _status_of(request)
            if status == 0:  # After a failure, threads may wait for something that never comes.
                # Unlike `join`, this first tells the idle threads of executors to go.
                threading._shutdown()  # type: ignore[attr-defined]
    except BaseException as error:
        # As in an interactive session, the failed call's frames stay for the report to show.
        assert error.__traceback__ is not None
        error.__traceback__ = error.__traceback__.tb_next
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
        with suppress(Exception, SystemExit):  # The hook may be the script's own.
            sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return status


def _status_of(request: SystemExit) -> int:
    if request.code is None or isinstance(request.code, int):
        return request.code or 0
    print(request.code, file=sys.stderr)
    return 1
