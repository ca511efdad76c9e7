"""One capture on a Dask worker, with Dask's own account of what it stores."""

import dataclasses
from typing import Any

from tensorscope.adapters import dask
from tensorscope.adapters.dask import WorkerData
from tensorscope.capture.heap import capture
from tensorscope.model.graph import HeapGraph


def capture_worker(worker: Any) -> tuple[HeapGraph, WorkerData]:
    """Call it on the worker's event loop, where its data cannot change in between."""
    # A worker has no variables. What its `__main__` holds is that module's.
    heap = capture({})
    heap = dataclasses.replace(heap, notes=(*dask.limitations(worker), *heap.notes))
    return heap, dask.data_of(worker)
