"""A node for each of TensorFlow's counted structs, and who accounts for its count."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tensorscope._native.writes.footprint import Footprint
from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.tensorflow.structs import DELETER_WORD, Buffer, Structs
from tensorscope.model.graph import HIDDEN, VIEW, Kind, Role

PACKAGE = "tensorflow"
_BUFFER = Kind("buffer", Role.STORAGE)
_USES = HIDDEN | VIEW
# From the argument of a borrowed buffer's deleter, which may be a DLPack tensor, to the lender.
_LENDER_WIDTHS = (8, 8, 2)


@dataclass(slots=True)
class Counted:
    """A struct, with the references to it that nothing has accounted for."""

    node: int
    unexplained: int
    buffer: Buffer | None = None
    device: str = "cpu"
    below: "Counted | None" = None  # what it refers to in turn
    users: list[int] = field(default_factory=list)
    is_resource: bool = False
    is_vouched: bool = False

    def descend(self) -> Iterator["Counted"]:
        """Itself, and all that lies below it."""
        counted: Counted | None = self
        while counted is not None:
            yield counted
            counted = counted.below

    def vouch(self) -> None:
        """Take every reference to it, and to what lies below it, as accounted for."""
        for each in self.descend():
            each.is_vouched = True


class Buffers:
    def __init__(self, scene: Scene, structs: Structs) -> None:
        self._scene, self._heap, self._structs = scene, scene.heap, structs
        self.known: dict[int, Counted] = {}  # by the struct's address
        self._borrowed: list[tuple[Counted, Buffer]] = []

    def add(self, address: int, owners: int, kind: Kind = _BUFFER) -> Counted:
        """A struct that only refers to another."""
        counted = self.known[address] = Counted(self._heap.virtual(kind), owners)
        return counted

    def use(self, node: int, counted: Counted, references: int = 1) -> None:
        counted.unexplained -= references
        counted.users.append(node)
        self._heap.link(node, counted.node, "", _USES)

    def stack(self, upper: Counted, lower: Counted, references: int = 1) -> None:
        upper.below = lower
        self.use(upper.node, lower, references)

    def of(self, buffer: Buffer, device: str, at_least: int = 1) -> Counted:
        """`at_least` stands in for a size that is unknown."""
        heap, family = self._heap, buffer.family
        counted = self.known.get(buffer.address)
        if counted is not None:
            return counted
        owners = 0 if family == "scalar" else buffer.owners  # the others are the cache's
        counted = Counted(heap.virtual(_BUFFER), owners, buffer, device)
        self.known[buffer.address] = counted
        if buffer.owns_memory:
            origin = heap.origin(device, PACKAGE, buffer.nbytes > 0)
            heap.own(counted.node, origin, buffer.data, buffer.nbytes or at_least)
        elif family == "managed":
            self._borrowed.append((counted, buffer))
        elif root := self._structs.root_of(buffer):
            self.stack(counted, self.of(root, device, at_least))
        else:
            raise LookupError("a slice is not laid out as expected")
        return counted

    def keep_in(self, store: int, buffers: Iterable[Buffer]) -> None:
        """For elements of tf.data, which are on the host, and which its threads pass around."""
        for position, buffer in enumerate(buffers):
            if self._structs.root_of(buffer) is None:  # it has been freed meanwhile
                continue
            counted = self.of(buffer, "cpu")
            counted.users.append(store)
            self._heap.link(store, counted.node, "", HIDDEN, position)
            counted.vouch()

    def find_lenders(self) -> None:
        """Call when all tensors have been read, since the lender may be one of them."""
        while self._borrowed:
            counted, buffer = self._borrowed.pop()
            device, data = counted.device, buffer.data
            deleter = self._scene.memory.word(buffer.address, DELETER_WORD)
            owner = self._scene.find_owner(buffer.lender, device, data, deleter, _LENDER_WIDTHS)
            self._scene.claim(
                counted.node, device, data, buffer.nbytes, PACKAGE, exact=False, owner=owner
            )

    def owner_at(self, address: int, data: int, device: str) -> int | None:
        """A buffer whose every reference is accounted for was only met by chance."""
        buffer = self._structs.buffer(address)
        if buffer is None or not 0 <= data - buffer.data < buffer.nbytes:
            return None
        if address in self.known and self.known[address].unexplained <= 0:
            return None
        counted = self.of(buffer, device)
        counted.unexplained -= 1
        return counted.node

    def report_unexplained(self) -> None:
        for counted in self.known.values():
            if counted.unexplained > 0 and not counted.is_vouched:
                self._heap.add_unexplained(counted.node, counted.unexplained)

    def spans(self) -> Iterator[tuple[Counted, int, int]]:
        """Each struct that leads to data, with the address and size of the part that it covers."""
        for counted in self.known.values():
            buffer = next((each.buffer for each in counted.descend() if each.buffer), None)
            if buffer is not None:
                yield counted, buffer.data, buffer.nbytes

    def lenders(self) -> Iterator[tuple[int, str, int, int]]:
        for counted in self.known.values():
            if counted.buffer is not None and self._heap.unexplained_count(counted.node):
                yield counted.node, counted.device, counted.buffer.data, counted.buffer.nbytes

    def views(self, device: str, low: int, high: int) -> Iterator[tuple[int, Footprint]]:
        structs = {counted.node for counted in self.known.values()}
        for counted, data, nbytes in self.spans():
            *_, root = counted.descend()
            # A function that has captured a variable's handle is meant to see its new values.
            if (
                not counted.is_resource
                and root.device == device
                and data < high
                and low < data + nbytes
            ):
                for node in counted.users:
                    if node not in structs:
                        yield node, Footprint(data, (), (), nbytes)
