"""Dask's `distributed`: where a worker keeps its data, what it counts, and how to reach it."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tensorscope.adapters.base.heap import HeapAdapter, Reader
from tensorscope.adapters.base.library import Library
from tensorscope.adapters.base.stored import imported, is_instance, stored_attributes, type_name
from tensorscope.errors import Error, UsageError
from tensorscope.model.findings import Holder

DISTRIBUTED = Holder("module", "distributed")
TASK_DEFINITION_STEP = ".run_spec"


class DaskAdapter(HeapAdapter):
    """Every thread of a worker leads to its data. That is one holder, and is shown as one."""

    def readers(self) -> Mapping[type, Reader]:
        return {sys.modules[self.library.module].Worker: self._read_worker}

    def _read_worker(self, node: int, worker: object) -> None:
        heap, holder = self.scene.heap, self.scene.holder(DISTRIBUTED)
        stores = {expression: heap.node(store) for expression, store in _stores_of(worker).items()}
        for expression, owned in {**stores, "get_worker()": node}.items():
            heap.anchor(owned, holder)
            heap.link(holder, owned, expression)
        # The latest task is also in a message, to which all that knows the event loop leads.
        for task in _tasks_of(worker):
            if (definition := getattr(task, "run_spec", None)) is not None:
                heap.anchor(heap.node(definition), heap.node(task))


class StoredValue(NamedTuple):
    """A task's result or an actor, in a worker's memory."""

    value_id: int
    group: str  # the key without its token and index, as the dashboard shows it
    counted_bytes: int


class WorkerData(NamedTuple):
    store_ids: list[int]  # of the dicts that hold the values
    values: list[StoredValue]


def _stores_of(worker: object) -> dict[str, dict[Any, Any]]:
    """By expression, the dicts behind what a worker has in memory.

    Going through `worker.data` would reorder its cache, and read spilled values back from disk.
    """
    state = stored_attributes(worker).get("state")
    data = getattr(state, "data", None)
    if (fast := stored_attributes(data).get("fast")) is not None:
        data = stored_attributes(fast).get("d")
    found = {"get_worker().data": data, "get_worker().state.actors": getattr(state, "actors", None)}
    return {name: store for name, store in found.items() if isinstance(store, dict)}


def _tasks_of(worker: object) -> list[object]:
    return list(getattr(stored_attributes(worker).get("state"), "tasks", {}).values())


def data_of(worker: Any) -> WorkerData:
    key_split, tasks = sys.modules["dask.utils"].key_split, worker.state.tasks
    stores = _stores_of(worker).values()
    values = [
        # A value may be put there by hand, and then Dask counts nothing for it.
        StoredValue(id(value), key_split(key), getattr(tasks.get(key), "nbytes", None) or 0)
        for store in stores
        for key, value in list(dict.items(store))
    ]
    return WorkerData(list(map(id, stores)), values)


def limitations(worker: Any) -> Iterator[str]:
    """What makes the figures for this worker less than they seem."""
    if "get_worker().data" not in _stores_of(worker):
        yield (
            f"Data is kept in a {type_name(type(worker.data))}, which cannot be read without "
            "changing it, so it shows as held by something else."
        )
    if worker.address.startswith("inproc:"):
        yield "Workers in one process each report all of its memory, so sums count it repeatedly."


def run_on_workers(
    client: Any, function: Callable[[Any], Any], timeout: float
) -> tuple[dict[str, Any], dict[str, str]]:
    """By address, what `function(worker)` returned, and what became of the other workers."""
    module = imported("distributed.client")
    if module is None or not is_instance(client, module.Client):
        raise UsageError(f"Expected a distributed.Client, not {type_name(type(client))}.")
    if client.asynchronous:
        raise UsageError("The client is asynchronous. Use Client(client.scheduler.address).")
    if client.status != "running":
        raise UsageError(f"The client is {client.status}.")
    try:
        outcomes = client.sync(_ask_each, client, _by_name(function), timeout)
    except OSError as error:
        raise Error(f"The scheduler {_describe_failure(error, timeout)}.") from None

    replies, failures = {}, {}
    for address, outcome in outcomes.items():
        if isinstance(outcome, BaseException):
            failures[address] = _describe_failure(outcome, timeout)
        else:
            replies[address] = outcome[address]
    return replies, failures


def _by_name(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A closure travels as code, so a worker without tensorscope can still say what it lacks."""
    module, name = function.__module__, function.__name__

    def tensorscope_snapshot(dask_worker: Any) -> Any:  # Dask passes the worker by this name
        return getattr(importlib.import_module(module), name)(dask_worker)

    return tensorscope_snapshot


async def _ask_each(client: Any, function: Callable[..., Any], timeout: float) -> dict[str, Any]:
    """One request for each worker, as a single broadcast would wait for the slowest."""
    import asyncio  # slow to import, and a running client has done so

    addresses = sorted(await asyncio.wait_for(client.nthreads(), timeout))
    calls = (asyncio.wait_for(client.run(function, workers=[each]), timeout) for each in addresses)
    return dict(zip(addresses, await asyncio.gather(*calls, return_exceptions=True), strict=True))


def _describe_failure(error: BaseException, timeout: float) -> str:
    if isinstance(error, TimeoutError):
        return f"did not answer within {timeout:g} s"
    if isinstance(error, OSError):
        return "died or lost its connection"
    if isinstance(error, ImportError):
        return "cannot import tensorscope; install the client's version there"
    reason = str(error).partition("\n")[0].rstrip(".")
    return f"failed with {type_name(type(error))}: {reason}"


LIBRARY = Library("Dask", "distributed.worker", heap=DaskAdapter)
