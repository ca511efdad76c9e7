"""Link tensors, variables and NumPy's views of them to their buffers."""

from collections.abc import Iterable
from typing import Any

from tensorscope._native.heap.memory import trusted_word
from tensorscope.adapters.base.pointers import follow
from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.tensorflow import access
from tensorscope.adapters.tensorflow.buffers import Buffers, Counted
from tensorscope.adapters.tensorflow.kinds import Kinds
from tensorscope.adapters.tensorflow.pipelines import Pipelines, Store
from tensorscope.adapters.tensorflow.shapes import Shapes
from tensorscope.adapters.tensorflow.structs import COUNT_WORD, Buffer, Structs
from tensorscope.model.graph import HIDDEN, INFERRED, Kind, Role

_HANDLE = Kind("a variable's handle", Role.RESOURCE)
_VIEW_BASE = Kind("tensor", Role.STORAGE)


class Tensors:
    def __init__(self, scene: Scene, structs: Structs) -> None:
        self._scene, self._heap, self._structs = scene, scene.heap, structs
        self.buffers = Buffers(scene, structs)
        self._kinds, self._shapes = Kinds(), Shapes(scene)
        self._pipelines = Pipelines(structs)
        devices = set(map(access.device_named, access.started_devices()))
        self._is_all_host = devices == {"cpu"}
        self._behind: dict[int, Counted] = {}  # by the node of a tensor or variable

    def read_tensor(self, node: int, tensor: Any) -> None:
        structs = self._structs
        handle = structs.handle_of(tensor)
        if not handle:
            return self._shapes.read_tensor(node, tensor)
        first, second = structs.offsets.buffers
        address = trusted_word(handle, first)
        if not address:  # it has no elements, or its op has yet to finish and asking would wait
            return None
        buffer = structs.buffer(address)
        if buffer is None:
            return self._shapes.read_tensor(node, tensor)
        if buffer.family == "opaque":
            return self._add_stores(node, self._pipelines.of_dataset(buffer))
        if buffer.family == "scalar" and not buffer.nbytes:
            return None  # one short string would turn every total that has it into a bound

        device = "cpu" if self._is_all_host else access.device_named(tensor.backing_device)
        if buffer.family == "resource":
            device = "cpu" if self._is_all_host else access.device_named(tensor.device)
            counted, kind = self._resource(buffer, device), _HANDLE
            if counted is None:
                return self._add_stores(node, self._pipelines.of_iterator(buffer))
        else:
            kind = self._kinds.of(tensor)
            counted = self.buffers.of(buffer, device, kind.nbytes)
        if buffer.nbytes or kind is _HANDLE:  # strings own more than their buffer shows
            self._heap.describe(node, kind, True)

        references = 2 if trusted_word(handle, second) == address else 1
        owners = trusted_word(handle, COUNT_WORD)
        if owners > 1 and buffer.family != "scalar":
            counted, references = self._shared_handle(handle, owners, counted, references), 1
        self.buffers.use(node, counted, references)
        self._behind[node] = counted
        return None

    def _add_stores(self, node: int, stores: Iterable[Store]) -> None:
        for name, buffers in stores:
            if buffers:
                store = self._heap.virtual(Kind(name, Role.STORE))
                self._heap.link(node, store, f".<{name}>", HIDDEN | INFERRED)
                self.buffers.keep_in(store, buffers)

    def _shared_handle(self, address: int, owners: int, below: Counted, uses: int) -> Counted:
        if address not in self.buffers.known:
            handle = self.buffers.add(address, owners)
            handle.is_resource = below.is_resource
            self.buffers.stack(handle, below, uses)
        return self.buffers.known[address]

    def _resource(self, buffer: Buffer, device: str) -> Counted | None:
        """None unless it stands for a variable."""
        buffers = self.buffers
        if buffer.address not in buffers.known:
            variable = self._structs.variable(buffer)
            if variable is None or variable.buffer is None:
                return None
            if variable.address not in buffers.known:
                data = buffers.of(variable.buffer, device)
                buffers.stack(buffers.add(variable.address, variable.owners), data)
            resource = buffers.add(buffer.address, buffer.owners)
            resource.is_resource = True
            buffers.stack(resource, buffers.known[variable.address])
        return buffers.known[buffer.address]

    def read_variable(self, node: int, variable: object) -> None:
        """Its handle has been read, since tensors come first."""
        handle = access.handle_of(variable)
        if handle is None:
            return
        counted = self._behind.get(self._heap.node(handle))
        if counted is None:
            self._shapes.read_variable(node, variable)
            return
        *_, var = (each for each in counted.descend() if each.buffer is None)
        assert var.below is not None and var.below.buffer is not None
        self._heap.describe(node, self._kinds.of_variable(variable, var.below.buffer.nbytes), True)
        # A short cut past the handle, so that paths end at the variable.
        self.buffers.use(node, var, 0)
        self._behind[node] = var

    def read_view_base(self, node: int, base: object) -> None:
        route = self._structs.offsets.view_buffer
        buffer = self._structs.buffer(follow(self._scene.memory, id(base), route))
        if buffer is not None and buffer.nbytes:
            self._heap.describe(node, _VIEW_BASE)
            self.buffers.use(node, self.buffers.of(buffer, "cpu"))

    def vouch_for(self, tensor: object) -> None:
        if counted := self._behind.get(self._heap.node(tensor)):
            counted.vouch()

    def rivals_of(self, variable: object) -> list[int]:
        """The nodes that refer to a variable's buffer, or to its root, other than through it."""
        var = self._behind.get(self._heap.node(variable))
        if var is None:
            return []
        chain = list(var.descend())
        own = {each.node for each in chain}
        return [node for each in chain[1:] for node in each.users if node not in own]
