"""The references that lead to the target in its own right, so that their holder is no victim.

A write to a parameter is meant to change the model, and the optimizer that steps it.
"""

from collections.abc import Iterable, Iterator

from tensorscope._native.graph import weights
from tensorscope._native.graph.paths import Reach
from tensorscope.analysis.ledger import Ledger
from tensorscope.model.graph import BORROWED, VIEW, Role
from tensorscope.model.steps import GRADIENT_STEP
from tensorscope.model.writes import WriteFacts

# From a parameter's container, how many steps lead up to its layer or its optimizer.
_DEPTHS = {Role.LAYER: 2, Role.LAYER_LIST: 2, Role.OPTIMIZER: 4}


def edges_to_itself(
    ledger: Ledger, facts: WriteFacts, ignored: list[int], known: list[int]
) -> list[int]:
    """Those that are `known` to be such edges are checked with the others."""
    heap, graph = ledger.heap, ledger.graph
    edges = known + [
        edge
        for edge in ledger.edges_from({home for home, _ in facts.homes})
        if (graph.source(edge), graph.target(edge)) in facts.homes
    ]
    edges += [
        edge
        for edge in ledger.edges_with_step(GRADIENT_STEP)
        if graph.target(edge) in facts.own
        and (facts.is_collective or heap.kind(graph.source(edge)).role is Role.PARAMETER)
    ]
    stepped = {target for home, target in facts.homes if heap.kind(home).role is Role.LIST}
    for node in facts.own:
        if heap.kind(node).role is Role.PARAMETER or node in stepped:
            edges += _edges_to_parameter(ledger, node, facts.is_collective, node in stepped)
        elif facts.is_collective:
            edges += _edges_from_optimizers(ledger, node)
    if not edges:
        return []
    read = _read_by_backward(ledger, facts, ignored)
    harmed = _leading_to_harm(ledger, facts)
    return [e for e in edges if graph.source(e) not in read and graph.target(e) not in harmed]


def _leading_to_harm(ledger: Ledger, facts: WriteFacts) -> Reach:
    """A victim may lie behind the target, as its own graph does, and must stay within reach."""
    others = facts.aliases.keys() - facts.own
    _, sources, _ = weights.edges_to(ledger.graph, others, VIEW | BORROWED)
    graphs = (source for source, _ in (*facts.saved, *facts.backward_globals))
    return Reach(ledger.reverse, {*sources, *graphs}, VIEW | BORROWED)


def _edges_to_parameter(
    ledger: Ledger, node: int, is_collective: bool, is_stepped: bool
) -> list[int]:
    heap = ledger.heap
    edges, sources, _ = weights.edges_to(ledger.graph, [node], VIEW | BORROWED)
    owners = {e: set(_owners_of(ledger, source)) for e, source in zip(edges, sources, strict=True)}
    layers = _layers_among(ledger, set().union(*owners.values()))
    # Tied weights are worth a word, unless the write is to the whole of their model.
    is_one_model = is_collective and layers and set.intersection(*_models_of(ledger, layers))
    tied = layers if len(layers) > 1 and not is_one_model else set()
    found = [edge for edge, keepers in owners.items() if keepers - tied]
    if is_stepped and not layers:  # its variable is all the model that there is
        found += [e for e in edges if heap.kind(ledger.graph.source(e)).role is Role.HOLDER]
    return found


def _edges_from_optimizers(ledger: Ledger, node: int) -> Iterator[int]:
    """An optimizer may list any tensor that requires grad."""
    edges, sources, _ = weights.edges_to(ledger.graph, [node], VIEW | BORROWED)
    for edge, source in zip(edges, sources, strict=True):
        owners = set(_owners_of(ledger, source))
        if ledger.heap.kind(source).role is Role.LIST and owners - _layers_among(ledger, owners):
            yield edge


def _layers_among(ledger: Ledger, owners: Iterable[int]) -> set[int]:
    return {each for each in owners if ledger.heap.kind(each).role is not Role.OPTIMIZER}


def _models_of(ledger: Ledger, layers: set[int]) -> Iterator[set[int]]:
    """For each layer, itself and all that it is a part of."""
    reverse = ledger.reverse
    for layer in layers:
        found, level = {layer}, {layer}
        while level:
            tables = (reverse.target(edge) for node in level for edge in reverse.edges(node))
            owners = (owner for table in tables for owner in _owners_of(ledger, table))
            level = _layers_among(ledger, owners) - found
            found |= level
        yield found


def _owners_of(ledger: Ledger, container: int) -> Iterator[int]:
    heap, reverse, level = ledger.heap, ledger.reverse, {container}
    for depth in range(max(_DEPTHS.values()) + 1):
        roles = {node: heap.kind(node).role for node in level}
        yield from (node for node, role in roles.items() if depth <= _DEPTHS.get(role, -1))
        tables = (node for node, role in roles.items() if role.is_container)
        level = {reverse.target(edge) for node in tables for edge in reverse.edges(node)}


def _read_by_backward(ledger: Ledger, facts: WriteFacts, ignored: list[int]) -> Reach:
    """What the code in a graph can get at, as a checkpointed layer gets at its weights."""
    heap, graph = ledger.heap, ledger.graph
    held = map(graph.target, ledger.edges_from(ledger.with_role(Role.AUTOGRAD)))
    roles = ((node, heap.kind(node).role) for node in held)
    starts = {node for node, role in roles if not (role.is_array or role is Role.AUTOGRAD)}
    starts |= {target for _, target in facts.backward_globals}
    return Reach(graph, starts, BORROWED, cut=ignored)
