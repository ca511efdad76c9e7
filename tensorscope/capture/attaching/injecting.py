"""Ask another interpreter to run a script, in a thread of its own.

Its main thread only starts that one, when it is next between two instructions. So the program's
signal handlers, and compilers such as torch's, never meet the script.
"""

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
# It runs among the globals of __main__. It must add none, and an exception would end the program.
# Before Python 3.13, `threading` takes whichever thread first imports it for the main one.
_STARTER = """
try:
    __import__("threading")
    __import__("_thread").start_new_thread(__import__("builtins").exec, ({source!a}, {{}}))
except: pass
"""
_READER = """
try:
    with open({path!a}, "rb") as file: source = file.read()
except OSError: pass
else: exec(source)
"""
_NOT_RUNNING = "tensorscope found no interpreter"
_QUEUED = "tensorscope queued 0"
_LONGEST_SECONDS = 20


def inject(target: psutil.Process, script: Path) -> None:
    """When this returns, the target is running again, and has yet to run the script."""
    program, starter = target.exe(), script.with_name("starter.py")
    starter.write_text(_STARTER.format(source=_READER.format(path=str(script))), "ascii")
    if _PYTHON.fullmatch(os.path.basename(program)) and os.path.exists(program):
        if _by_remote_exec(target.pid, program, starter):
            return
    elif not _has_python_inside(target):
        raise UsageError(f"Process {target.pid} ({target.name()}) is not Python.")
    _by_gdb(target.pid, starter)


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
    """The target may be stopped anywhere, so no call may need malloc or the GIL."""
    if sys.platform != "linux":
        raise UnsupportedError("Attaching to a Python before 3.14 needs Linux.")
    if (gdb := shutil.which("gdb")) is None:
        raise UnsupportedError(
            "Attaching to a Python before 3.14 needs gdb, which is not installed."
        )
    code = script.read_bytes() + b"\0"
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
        if !((int (*)(void)) Py_IsInitialized)()
            echo {_NOT_RUNNING}\\n
            quit
        end
        set $run = (void*) &PyRun_SimpleString
        set $mmap = (char* (*)(long, long, long, long, long, long)) mmap
        set $code = $mmap(0, {len(code)}, 3, 34, -1, 0)
        set {{char[{len(code)}]}} $code = {{{",".join(map(str, code))}}}
        printf "tensorscope queued %d\\n", ((int (*)(void*, void*)) Py_AddPendingCall)($run, $code)
        """
    )
    settings = ("auto-solib-add off", "auto-load off", "debuginfod enabled off", "confirm off")
    options = [word for each in settings for word in ("-iex", f"set {each}")]
    done = _run([gdb, "-nx", "-batch", "-readnever", *options, "-p", str(pid), "-x", str(commands)])
    if "is already traced" in done.stdout:
        raise UsageError(f"Another debugger is attached to process {pid}.")
    if "ptrace: Operation not permitted" in done.stdout:
        raise _no_permission(pid)
    if _NOT_RUNNING in done.stdout:
        raise UsageError(f"Process {pid} has yet to start its Python, or has ended it.")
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
        setting = "that needs kernel.yama.ptrace_scope to be 0, or CAP_SYS_PTRACE"
    return UsageError(f"The system does not let this user attach to process {pid}: {setting}.")


def _refusal(pid: int, done: subprocess.CompletedProcess[str]) -> Error:
    reason = done.stdout.strip().rpartition("\n")[2].rstrip(".") or f"status {done.returncode}"
    return UnsupportedError(f"Cannot attach to process {pid}: {reason}.")
