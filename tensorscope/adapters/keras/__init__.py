"""Keras 3, on any back end. The back end's own adapter finds the buffers."""

from tensorscope.adapters.base.library import Library
from tensorscope.adapters.keras import writes
from tensorscope.adapters.keras.heap import KerasAdapter

LIBRARY = Library("Keras", "keras.src.models.model", heap=KerasAdapter, writes=writes.RULES)
