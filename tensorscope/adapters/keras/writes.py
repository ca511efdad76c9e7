"""Writes to Keras' variables. Whatever is added or subtracted is first computed out of place."""

from dataclasses import replace
from typing import Any

from tensorscope.adapters.base.stored import is_instance, loaded, stored_attributes
from tensorscope.adapters.base.writes import (
    Extent,
    NotAWrite,
    Plan,
    Target,
    Write,
    WriteRules,
    require_inherited,
    require_plain_attributes,
)
from tensorscope.adapters.keras.members import (
    keras_class,
    layers_of,
    public_members,
    variable_class,
)
from tensorscope.adapters.tensorflow import writes as tensorflow
from tensorscope.model.writes import Undecided


def _backend_name() -> object:
    return loaded("keras.src.backend.config", "_BACKEND")


def target_for(value: Any) -> Target | None:
    base = variable_class()
    return _Variable(value) if base and is_instance(value, base) else None


def part_of(owner: Any, name: str) -> Target | None:
    """On torch a layer is a module, whose parts torch's rules find."""
    base = keras_class("Layer")
    if _backend_name() == "torch" or base is None or not is_instance(owner, base):
        return None
    require_plain_attributes(owner)
    if name == "layers" and layers_of(owner):
        return _Layers(owner)
    member = public_members(owner).get(name)
    if member is None:
        return None
    return _Layer(member) if is_instance(member, keras_class("Layer")) else target_for(member)


class _Layer(Target):
    def attribute(self, name: str) -> object:
        part = part_of(self.value, name)
        if part is None:
            raise LookupError(name)
        return part

    def plan(self, write: Write) -> Plan:
        raise Undecided("only running it shows what that does to a layer's weights")


class _Layers(_Layer):
    def attribute(self, name: str) -> object:
        raise Undecided("that would change a copy of the model's list of layers")

    def item(self, index: object) -> object:
        if type(index) is not int:
            raise LookupError(index)
        return _Layer(layers_of(self.value)[index])


class _Variable(Target):
    outranks_numpy = True

    def _backend(self) -> Target | None:
        """None unless that is TensorFlow."""
        stored = stored_attributes(self.value).get("_value")
        return tensorflow.target_for(stored) if _backend_name() == "tensorflow" else None

    def attribute(self, name: str) -> object:
        backend = self._backend() if name == "value" else None
        if backend is None:
            raise LookupError(name)
        self._require_no_scope()
        return backend

    def extent(self) -> Extent | None:
        backend = self._backend()
        return backend.extent() if backend else None

    def _require_no_scope(self) -> None:
        state = loaded("keras.src.backend.common.global_state", "GLOBAL_STATE_TRACKER")
        if any(getattr(state, name, None) for name in ("stateless_scope", "autocast_scope")):
            raise Undecided("within one of Keras' scopes, a variable stands for another value")

    def plan(self, write: Write) -> Plan:
        if write.how == "method" and write.name not in tensorflow.DENSE_WRITES:
            raise NotAWrite
        if write.how not in ("method", "any"):
            raise Undecided("Keras' variables are written with assign(): ask about that")
        require_plain_attributes(self.value)
        if not type(self.value).__module__.startswith("keras."):
            require_inherited(self.value, variable_class(), *tensorflow.DENSE_WRITES)
        self._require_no_scope()
        backend = self._backend()
        if _backend_name() == "jax":
            plan = Plan().add("copies", "JAX arrays are immutable: the variable gets a new one")
        elif backend is None:
            raise Undecided("on this back end, ask about the write to the variable's `.value`")
        elif write.name in ("assign_add", "assign_sub"):
            text = "Keras computes the result in a new buffer, where `.value.{}` would not"
            plan = Plan().add("copies", text.format(write.name))
        else:
            # Keras converts the operand to the variable's dtype.
            return backend.plan(replace(write, how="method", name="assign", inputs=()))
        plan.data = [self.value]
        return plan


def is_mutator(name: str, owner: Target | None) -> bool:
    if isinstance(owner, _Layer):
        return True
    return (owner is None or isinstance(owner, _Variable)) and name in tensorflow.DENSE_WRITES


RULES = WriteRules(target_for, is_mutator, part_of=part_of)
