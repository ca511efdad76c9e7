"""The native side of the fuse and the record, which is None where the build has no Linux code."""

try:
    from tensorscope._native.linux.limit import watchers
except ImportError:
    watchers = None  # type: ignore[assignment]

__all__ = ["watchers"]
