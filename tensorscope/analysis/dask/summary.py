"""One worker's memory, from its snapshot and Dask's own account."""

from tensorscope.adapters.dask import WorkerData
from tensorscope.analysis.dask.causes import MOST_CAUSES, WorkerMemory, WorkerSummary
from tensorscope.analysis.dask.outside import object_piles, outsiders
from tensorscope.analysis.dask.stored import families_of, miscounts
from tensorscope.analysis.ledger import Ledger, numbers
from tensorscope.model.graph import HeapGraph


def summarise_worker(heap: HeapGraph, data: WorkerData) -> WorkerSummary:
    """This needs the graph's ids, so it runs in the process that was captured."""
    ledger = Ledger(heap)
    node_of = {object_id: node for node, object_id in enumerate(heap.node_ids)}
    stores = [node_of[store_id] for store_id in data.store_ids if store_id in node_of]
    families = families_of(ledger, data.values, node_of, stores)
    managed = {node for family in families for node in family.buffers}

    elsewhere = numbers(node for node in ledger.buffers if node not in managed)
    on_cpu = numbers(node for node in elsewhere if ledger.origin_of(node).device == "cpu")
    memory = _balance(
        heap,
        managed=sum(value.counted_bytes for value in data.values),
        overcounted=sum(family.overcounted for family in families),
        missed=sum(family.missed for family in families),
        elsewhere=ledger.total(on_cpu),
    )
    causes = [
        *miscounts(families),
        *outsiders(ledger, stores, managed, elsewhere),
        *object_piles(ledger),
    ]
    causes.sort(key=lambda cause: -cause.finding.nbytes)
    return WorkerSummary(memory, tuple(causes[:MOST_CAUSES]), heap.notes)


def _balance(
    heap: HeapGraph, *, managed: int, overcounted: int, missed: int, elsewhere: int
) -> WorkerMemory:
    resident = heap.process.resident_bytes
    rest = max(resident - (managed - overcounted + missed + elsewhere), 0)
    free = min(heap.process.allocator_free_bytes or 0, rest)
    return WorkerMemory(resident, managed, overcounted, missed, elsewhere, free, rest - free)
