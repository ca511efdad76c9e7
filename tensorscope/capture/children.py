"""Add the process's descendants to a capture, with what they copy and have handed over."""

import heapq
import os
import sys
from collections import defaultdict
from itertools import product

from tensorscope._native.heap.reduce import Reduction
from tensorscope.adapters.base.scene import Scene
from tensorscope.capture.copied_pages import copying_of
from tensorscope.capture.descendants import Descendant, descendants
from tensorscope.model.children import ChildProcess, Copying, Descriptors
from tensorscope.model.graph import HIDDEN, Kind, Role

if sys.platform == "linux":
    import resource

_STEP = ".<process>"
_SMALLEST_CONTAINER = _LEAST_COPIED = 5_000_000
_MOST_CANDIDATES, _MOST_POOLS = 24, 8
_MANY_DESCRIPTORS = 100


class Children:
    """Create it once the adapters have run. The walk has then written to every object's page."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._found = scene, descendants()
        # By pid, its node under each object that keeps it. The first that something holds counts.
        self._nodes: dict[int, list[int]] = {}
        for child in self._found:
            if child.pid in scene.keepers:
                role, keepers = Role.PROCESS, [scene.keepers[child.pid]]
            else:
                role = Role.LASTING_PROCESS
                keepers = scene.handles.get(child.pid) or self._nodes.get(child.parent, [])
            self._nodes[child.pid] = [self._add(child, role, keeper) for keeper in keepers]

    def _add(self, child: Descendant, role: Role, keeper: int) -> int:
        heap = self._scene.heap
        node = heap.virtual(Kind("process", role, f"process {child.pid} ({child.name})"))
        heap.link(keeper, node, _STEP, HIDDEN)
        heap.keep(node)
        return node

    def processes(self, reduction: Reduction) -> tuple[ChildProcess, ...]:
        """Largest first."""
        found = []
        for pid, _, name, nbytes, faults in sorted(
            self._found, key=lambda each: -each.private_bytes
        ):
            nodes = (reduction.renumbered_node(node) for node in self._nodes[pid])
            found.append(ChildProcess(pid, name, nbytes, next(filter(None, nodes), None), faults))
        return tuple(found)

    def copying(self, reduction: Reduction) -> tuple[Copying, ...]:
        # A pool's workers were forked together, so a page that only the parent writes stays shared.
        pools = defaultdict(list)
        for each in self._found if sys.platform == "linux" else ():
            if each.private_bytes >= _LEAST_COPIED:
                pools[self._scene.keepers.get(each.pid, -each.pid)].append(each)
        sizes, found = reduction.node_object_bytes, []
        nodes = heapq.nlargest(_MOST_CANDIDATES * bool(pools), range(len(sizes)), sizes.__getitem__)
        for node, workers in product(nodes, [*pools.values()][:_MOST_POOLS]):
            if sizes[node] >= _SMALLEST_CONTAINER:
                container = reduction.object_at(node, self._scene.heap)
                found.append(copying_of(node, container, sizes[node], workers))
        return tuple(each for each in found if each and each.copied_bytes >= _LEAST_COPIED)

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
