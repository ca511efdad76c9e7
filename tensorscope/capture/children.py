"""Add the process's descendants to a capture, with what they copy and have handed over."""

import heapq
import os
import sys

from tensorscope._native.heap.reduce import Reduction
from tensorscope.adapters.base.scene import Scene
from tensorscope.capture.copied_pages import copying_of
from tensorscope.capture.descendants import descendants
from tensorscope.model.children import ChildProcess, Copying, Descriptors
from tensorscope.model.graph import HIDDEN, Kind, Role

if sys.platform == "linux":
    import resource

_STEP = ".<process>"
_SMALLEST_CONTAINER = _LEAST_COPIED = 5_000_000
_MOST_CANDIDATES = 24
_MANY_DESCRIPTORS = 100


class Children:
    """Create it once the adapters have run. The walk has then written to every object's page."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._found = scene, descendants()
        # By pid: its node under the object that keeps it, and one for if nothing holds that.
        self._nodes: dict[int, list[int]] = {}
        for child in self._found:
            tables = (scene.keepers, scene.keepers_of_last_resort)
            keepers = [table[child.pid] for table in tables if child.pid in table]
            self._nodes[child.pid] = [
                self._add(child.name, child.pid, keeper)
                for keeper in keepers or self._nodes.get(child.parent, [])
            ]

    def _add(self, name: str, pid: int, keeper: int) -> int:
        heap = self._scene.heap
        node = heap.virtual(Kind("process", Role.PROCESS, f"process {pid} ({name})"))
        heap.link(keeper, node, _STEP, HIDDEN)
        heap.keep(node)
        return node

    def processes(self, reduction: Reduction) -> tuple[ChildProcess, ...]:
        """Largest first."""
        found = []
        for pid, _, name, nbytes, _ in sorted(self._found, key=lambda each: -each.private_bytes):
            nodes = (reduction.renumbered_node(node) for node in self._nodes[pid])
            found.append(ChildProcess(pid, name, nbytes, next(filter(None, nodes), None)))
        return tuple(found)

    def copying(self, reduction: Reduction) -> tuple[Copying, ...]:
        large = [each for each in self._found if each.private_bytes >= _LEAST_COPIED]
        if not large or sys.platform != "linux":
            return ()
        sizes, found = reduction.node_object_bytes, []
        for node in heapq.nlargest(_MOST_CANDIDATES, range(len(sizes)), sizes.__getitem__):
            if sizes[node] >= _SMALLEST_CONTAINER:
                copying = copying_of(
                    node, reduction.object_at(node, self._scene.heap), sizes[node], large
                )
                found += [copying] if copying and copying.copied_bytes >= _LEAST_COPIED else []
        return tuple(found)

    def descriptors(self, reduction: Reduction) -> Descriptors | None:
        if sys.platform != "linux":
            return None
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        try:
            count = len(os.listdir("/proc/self/fd"))
        except OSError:  # perhaps for want of one more
            return None
        if count < _MANY_DESCRIPTORS:
            return None
        is_open = self._scene.mappings.keeps_descriptor
        buffers = zip(reduction.buffer_nodes, reduction.buffer_addresses, strict=True)
        nodes = tuple(node for node, address in buffers if is_open(address))
        return (
            Descriptors(nodes, count, most)
            if _MANY_DESCRIPTORS / 2 <= len(nodes) <= count
            else None
        )
