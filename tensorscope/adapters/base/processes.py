"""For the adapters of objects that keep child processes."""

from collections.abc import Iterable

from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.base.stored import stored_attributes


def pid_of(process: object) -> int | None:
    """Of a `multiprocessing.Process` or a `subprocess.Popen` that has started, and not ended."""
    state = stored_attributes(process)
    state = stored_attributes(state["_popen"]) if "_popen" in state else state
    pid = state.get("pid")
    return pid if type(pid) is int and state.get("returncode") is None else None


def keep_workers(scene: Scene, node: int, workers: Iterable[object]) -> int:
    """Say that these processes end with this node's object. Returns how many are alive."""
    pids = list(filter(None, map(pid_of, list(workers))))
    scene.keepers.update(dict.fromkeys(pids, node))
    return len(pids)
