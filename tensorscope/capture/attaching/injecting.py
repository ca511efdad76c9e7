"""Ask another interpreter to run a script when its main thread is next between two instructions."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from tensorscope.errors import Error, UnsupportedError, UsageError

_PYTHON = re.compile(r"(lib)?python(\d[\d.]*)?\w?(\.so[\d.]*|\.exe)?", re.IGNORECASE)
_NO_REMOTE_EXEC, _NO_PERMISSION = 10, 11
_REMOTE_EXEC = f"""
import sys
if not hasattr(sys, "remote_exec"): sys.exit({_NO_REMOTE_EXEC})
try: sys.remote_exec(int(sys.argv[1]), sys.argv[2])
except PermissionError: sys.exit({_NO_PERMISSION})
"""
_QUEUED = "tensorscope queued 0"
_PAGE = 4096
_LONGEST_SECONDS = 20


def inject(target: psutil.Process, script: Path) -> None:
    """When this returns, the target is running again, and has yet to run the script."""
    program = target.exe()
    if _PYTHON.fullmatch(os.path.basename(program)) and os.path.exists(program):
        if _by_remote_exec(target.pid, program, script):
            return
    elif not _has_python_inside(target):
        raise UsageError(f"Process {target.pid} ({target.name()}) is not Python.")
    _by_gdb(target.pid, script)


def _has_python_inside(target: psutil.Process) -> bool:
    files = target.memory_maps() if sys.platform == "linux" else ()
    return any(_PYTHON.fullmatch(os.path.basename(each.path)) for each in files)


def _by_remote_exec(pid: int, program: str, script: Path) -> bool:
    """False before Python 3.14. It works only within one version, so the target's own is used."""
    done = _run([program, "-I", "-S", "-c", _REMOTE_EXEC, str(pid), str(script)])
    if done.returncode == _NO_PERMISSION:
        raise _no_permission(pid)
    if done.returncode not in (0, _NO_REMOTE_EXEC):
        raise _refusal(pid, done)
    return done.returncode == 0


def _by_gdb(pid: int, script: Path) -> None:
    """The target may be stopped anywhere, so neither call may need malloc or the GIL."""
    if sys.platform != "linux":
        raise UnsupportedError("Attaching to a Python before 3.14 needs Linux.")
    if (gdb := shutil.which("gdb")) is None:
        raise UnsupportedError(
            "Attaching to a Python before 3.14 needs gdb, which is not installed."
        )
    # It runs among the globals of __main__, and must add none.
    source = f"with open({os.fsencode(script)!r}, 'rb') as file: exec(file.read())"
    code = f"__import__('builtins').exec({source!r}, {{}})".encode() + b"\0"
    commands = script.with_name("gdb")
    # In a file, the first command that fails ends the rest.
    commands.write_text(
        f"""
        sharedlibrary libpython
        sharedlibrary libc[.-]
        set language c
        set unwindonsignal on
        handle all nostop noprint pass
        handle SIGINT nostop noprint pass
        thread 1
        set $run = (void*) &PyRun_SimpleString
        set $code = ((char* (*)(long, long, long, long, long, long)) mmap)(0, {_PAGE}, 3, 34, -1, 0)
        set {{char[{len(code)}]}} $code = {{{",".join(map(str, code))}}}
        printf "tensorscope queued %d\\n", ((int (*)(void*, void*)) Py_AddPendingCall)($run, $code)
        """
    )
    settings = ("auto-solib-add off", "auto-load off", "debuginfod enabled off", "confirm off")
    options = [word for each in settings for word in ("-iex", f"set {each}")]
    done = _run([gdb, "-nx", "-batch", "-readnever", *options, "-p", str(pid), "-x", str(commands)])
    if "ptrace: Operation not permitted" in done.stdout:
        raise _no_permission(pid)
    if _QUEUED not in done.stdout:
        raise _refusal(pid, done)


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    """A debugger is never killed, nor sent the terminal's Ctrl-C: it must let its target go."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env={**os.environ, "LC_ALL": "C"},
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=_LONGEST_SECONDS)[0]
        except subprocess.TimeoutExpired:
            process.terminate()
            output = f"{process.communicate()[0]}\nit could not be stopped in time"
        except KeyboardInterrupt:
            process.communicate()
            raise
    return subprocess.CompletedProcess(command, process.returncode, output)


def _no_permission(pid: int) -> Error:
    setting = "that needs an administrator's rights"
    if sys.platform == "linux":
        setting = (
            "that needs kernel.yama.ptrace_scope to be 0, or CAP_SYS_PTRACE, and no other debugger"
        )
    return UsageError(f"The system does not let this user attach to process {pid}: {setting}.")


def _refusal(pid: int, done: subprocess.CompletedProcess[str]) -> Error:
    reason = done.stdout.strip().rpartition("\n")[2].rstrip(".") or f"status {done.returncode}"
    return UnsupportedError(f"Cannot attach to process {pid}: {reason}.")
