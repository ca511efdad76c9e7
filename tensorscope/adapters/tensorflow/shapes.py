"""Size tensors and variables by their shapes and dtypes, where their structs cannot be read."""

from typing import Any

from tensorscope._native.heap.memory import words_of
from tensorscope.adapters.base.scene import Scene
from tensorscope.adapters.base.versions import title_of
from tensorscope.adapters.tensorflow import access
from tensorscope.adapters.tensorflow.buffers import PACKAGE
from tensorscope.adapters.tensorflow.kinds import Kinds, bytes_of


class Shapes:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._kinds = scene, Kinds()

    def read_tensor(self, node: int, tensor: Any) -> None:
        if not is_built(tensor):
            return
        nbytes = bytes_of(access.dtype_numbered(tensor._datatype_enum()), tensor._shape_tuple())
        if nbytes:
            self._scene.heap.describe(node, self._kinds.of(tensor), True)
            self._own(node, tensor.backing_device, nbytes)

    def read_variable(self, node: int, variable: object) -> None:
        handle = access.handle_of(variable)
        if handle is None or not is_built(handle):
            return
        nbytes = bytes_of(access.declared_dtype(variable), access.declared_shape(variable))
        self._scene.heap.describe(node, self._kinds.of_variable(variable, nbytes), True)
        # The handle stands for the memory, as several variables and functions may share it.
        self._own(self._scene.heap.node(handle), handle.device, nbytes)

    def _own(self, node: int, device: str, nbytes: int) -> None:
        if not nbytes:
            return
        scene = self._scene
        origin = scene.heap.origin(access.device_named(device), PACKAGE, False)
        scene.heap.own(node, origin, 0, nbytes)
        scene.note(
            f"Some buffers of {title_of('TensorFlow', PACKAGE)} could not be read, so they are "
            "sized by shape and dtype. A slice may keep more, and tensors that share a buffer "
            "each count it."
        )


def is_built(tensor: object) -> bool:
    """Only a tensor that has its handle has the eager context, and any call on another crashes."""
    context = access.internal("eager.context", "_context")
    return context is not None and id(context) in words_of(tensor)
