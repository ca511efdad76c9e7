"""The Python objects that a backward() through each live node would call."""

import sys
from collections.abc import Iterator
from typing import Any

from tensorscope.adapters.base.stored import base_classes, own_members, stored_attributes
from tensorscope.adapters.torch.autograd import Autograd
from tensorscope.adapters.torch.views import LEAF_HOOKS, field_of


def callbacks_of(graphs: Autograd) -> Iterator[tuple[int, object]]:
    """Each with its node: hooks, what recomputes a checkpoint, and a custom Function's code."""
    for node, function, node_type in graphs.nodes():
        try:
            for _, get in node_type.saved:
                get(function)
        except RuntimeError:  # backward() has run, and cannot run through this node again
            continue
        yield from ((node, each) for each in graphs.unpacking.get(node, ()))
        if node_type.custom:
            yield from ((node, each) for each in _of_custom_function(function))
        elif node_type.kind.type == "AccumulateGrad":
            hooks = (field_of(function.variable, name) for name in LEAF_HOOKS)
            yield from ((node, each) for each in hooks if each is not None)
        yield from ((node, table) for table in graphs.hook_tables(function, node_type))


def _of_custom_function(context: Any) -> Iterator[object]:
    """Its `forward` has run already, so what that names does not matter."""
    yield from dict.values(stored_attributes(context))
    definition = own_members(type(context)).get("_forward_cls", object)
    for cls in base_classes(definition):
        if cls is sys.modules["torch"].autograd.Function:
            return
        for name, member in own_members(cls).items():
            if name not in ("forward", "setup_context", "_backward_cls"):
                yield member
