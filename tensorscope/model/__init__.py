"""Immutable plain data. Nothing here refers to a live object."""
