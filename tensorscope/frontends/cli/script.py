"""Run a script in this process, as `python FILE` would, and take a snapshot before it is gone."""

from __future__ import annotations

import builtins
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from tensorscope.api.looking import snapshot
from tensorscope.api.tracking import track
from tensorscope.errors import UsageError
from tensorscope.results.snapshot import Snapshot


def run_script(path: Path, arguments: Sequence[str]) -> tuple[Snapshot, bool]:
    """Also returns whether the script succeeded."""
    code = _compile(path)
    module = ModuleType("__main__")
    module.__file__ = code.co_filename
    module.__loader__ = SourceFileLoader("__main__", code.co_filename)
    vars(module).update(__builtins__=builtins, __cached__=None)
    # These stay in place afterwards, for the script's threads and exit callbacks.
    sys.modules["__main__"] = module
    sys.argv = [str(path), *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(path.resolve().parent)

    with track():
        succeeded = _execute(code, module)
        return snapshot(vars(module)), succeeded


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


def _execute(code: CodeType, module: ModuleType) -> bool:
    try:
        exec(code, vars(module))
    except SystemExit as request:
        if request.code is not None and not isinstance(request.code, int):
            print(request.code, file=sys.stderr)
        return not request.code
    except BaseException as error:
        # As in an interactive session, the failed call's frames stay for the report to show.
        assert error.__traceback__ is not None
        error.__traceback__ = error.__traceback__.tb_next
        sys.last_type, sys.last_value, sys.last_traceback = type(error), error, error.__traceback__
        traceback.print_exception(error)
        return False
    return True
