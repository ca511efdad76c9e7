"""The objects that keep child processes: subprocess, multiprocessing, executors and joblib's."""

from collections.abc import Iterable, Mapping

from tensorscope.adapters.base.heap import HeapAdapter, Reader
from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.processes import keep_workers, pid_of
from tensorscope.adapters.base.stored import is_instance, loaded, stored_attributes, type_name
from tensorscope.model.graph import Kind, Role
from tensorscope.model.units import plural

_HELPERS = (
    ("multiprocessing.resource_tracker", "_resource_tracker", "_pid"),
    ("multiprocessing.forkserver", "_forkserver", "_forkserver_pid"),
    ("joblib.externals.loky.backend.resource_tracker", "_resource_tracker", "_pid"),
)


class ProcessAdapter(HeapAdapter):
    def readers(self) -> Mapping[type, Reader]:
        readers = {
            loaded("subprocess", "Popen"): self._read_process,
            loaded("multiprocessing.process", "BaseProcess"): self._read_process,
            loaded("multiprocessing.pool", "Pool"): self._read_pool,
            # joblib's executors derive from this too, and have the same attributes.
            loaded("concurrent.futures._base", "Executor"): self._read_executor,
        }
        return {cls: read for cls, read in readers.items() if cls is not None}

    def add_roots(self) -> None:
        """These helpers last as long as the process."""
        for module, name, attribute in _HELPERS:
            helper = loaded(module, name)
            if type(pid := stored_attributes(helper).get(attribute)) is int:
                self.scene.handles[pid] = [self.scene.heap.node(helper)]

    def _read_process(self, node: int, process: object) -> None:
        if not (pid := pid_of(process)):
            return
        handles = self.scene.handles[pid] = [node]
        # multiprocessing lists every live process, which is not what keeps one.
        heap = self.scene.heap
        listing = heap.find(id(loaded("multiprocessing.process", "_children")))
        if listing is not None and heap.cut(listing, node):
            handles.append(listing)

    def _read_pool(self, node: int, pool: object) -> None:
        state = stored_attributes(pool)
        if type(workers := state.get("_pool")) is list:
            self._keep(node, pool, workers, state.get("_cache"), Role.IDLE_POOL)

    def _read_executor(self, node: int, executor: object) -> None:
        state = stored_attributes(executor)
        if type(workers := state.get("_processes")) is dict:
            jobs = state.get("_pending_work_items")
            self._keep(node, executor, workers.values(), jobs, Role.IDLE_EXECUTOR)

    def _keep(
        self, node: int, pool: object, workers: Iterable[object], jobs: object, idle: Role
    ) -> None:
        if count := keep_workers(self.scene, node, workers):
            is_idle = is_instance(jobs, dict) and not dict.__len__(jobs)  # type: ignore[arg-type]
            name = type_name(type(pool))
            detail = f"{name} of {plural(count, 'worker')}"
            self.scene.heap.describe(node, Kind(name, idle if is_idle else Role.OBJECT, detail))


LIBRARY = Library("multiprocessing", "sys", heap=ProcessAdapter)
