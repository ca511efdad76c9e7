"""Explain the gap between what Dask counts on a worker and what the system does.

Dask adds up an estimate for each key. That counts a shared buffer once for each of its views, and
misses the rest of a buffer that a small view keeps, and all that is held outside its store.
"""
