"""Writes to pandas objects: which blocks they touch, and whether pandas copies those first."""

from tensorscope.adapters.writes.pandas.targets import target_for

__all__ = ["target_for"]
