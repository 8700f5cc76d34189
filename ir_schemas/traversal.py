"""Walking and rewriting networks."""

from collections.abc import Callable, Iterable, Iterator

from duacompiler.ir_schemas.faults import Independent
from duacompiler.ir_schemas.filters import FilterBlocks
from duacompiler.ir_schemas.network import AnyNode, Edge, Ensemble, Layer, Model, Network


def nested(node: AnyNode) -> list[Network]:
    if isinstance(node, Ensemble):
        return [node.body]
    return list(node.graphs.values()) if isinstance(node, Layer) else []


def walk(network: Network) -> Iterator[AnyNode]:
    """Every node, those of nested networks included."""
    for node in network.nodes:
        yield node
        for inner in nested(node):
            yield from walk(inner)


def edges(network: Network) -> list[Edge]:
    return [node for node in walk(network) if isinstance(node, Edge)]


def droppable_edges(model: Model) -> list[Edge]:
    return [edge for edge in edges(model.network) if edge.droppable]


def has_ensembles(model: Model) -> bool:
    return any(isinstance(node, Ensemble) for node in walk(model.network))


def holds_filters(node: AnyNode) -> bool:
    """Whether the node is, or contains, an edge that can drop."""
    if isinstance(node, Edge):
        return node.droppable
    return any(holds_filters(child) for inner in nested(node) for child in inner.nodes)


def reads(node: AnyNode) -> list[str]:
    """The values that a node reads, also from inside its nested networks."""
    names = [name for name in node.inputs if name]
    for inner in nested(node):
        names += [name for child in inner.nodes for name in reads(child)]
        names += [port.name for port in inner.outputs]
    return names


def rewrite(network: Network, change: Callable[[AnyNode], AnyNode | list[AnyNode]]) -> Network:
    """Replaces every node, innermost first, by what `change` makes of it."""
    nodes: list[AnyNode] = []
    for node in network.nodes:
        if isinstance(node, Ensemble):
            node = node.replace(body=rewrite(node.body, change))
        elif isinstance(node, Layer) and node.graphs:
            node = node.replace(graphs={key: rewrite(inner, change) for key, inner in node.graphs.items()})
        changed = change(node)
        nodes += changed if isinstance(changed, list) else [changed]
    return network.replace(nodes=tuple(nodes))


def map_edges(model: Model, change: Callable[[Edge], AnyNode | list[AnyNode]]) -> Model:
    network = rewrite(model.network, lambda node: change(node) if isinstance(node, Edge) else node)
    return model.replace(network=network)


def map_filters(network: Network, change: Callable[[FilterBlocks], FilterBlocks]) -> Network:
    """The network with `change` applied to the filters of every edge that has some."""
    return rewrite(
        network,
        lambda node: (
            node.replace(filters=change(node.filters)) if isinstance(node, Edge) and node.filters else node
        ),
    )


def without_drops(network: Network) -> Network:
    """The network with filters that are always on. Their blocks remain, for an ensemble's masks."""
    return map_filters(network, lambda filters: filters.replace(law=Independent(drop_rate=0.0)))


def renamed(network: Network, rename: Callable[[str], str]) -> Network:
    """The network with `rename` applied to every value that it defines, at any depth."""
    own = {name for node in walk(network) for name in node.outputs if name}
    own |= {port.name for node in walk(network) for inner in nested(node) for port in inner.inputs}

    def names(values: Iterable[str]) -> tuple[str, ...]:
        return tuple(rename(name) if name in own else name for name in values)

    def ports(inner: Network) -> Network:
        inputs, outputs = (
            tuple(port.replace(name=names([port.name])[0]) for port in side)
            for side in (inner.inputs, inner.outputs)
        )
        return inner.replace(inputs=inputs, outputs=outputs)

    def change(node: AnyNode) -> AnyNode:
        if isinstance(node, Ensemble):
            node = node.replace(body=ports(node.body))
        elif isinstance(node, Layer):
            node = node.replace(graphs={key: ports(inner) for key, inner in node.graphs.items()})
        return node.replace(inputs=names(node.inputs), outputs=names(node.outputs))

    return ports(rewrite(network, change))


def pruned(model: Model) -> Model:
    """The model without the nodes and constants that no output needs."""
    live = {port.name for port in model.network.inputs}  # An input keeps its default.

    def prune(network: Network) -> Network:
        live.update(port.name for port in network.outputs)
        kept: list[AnyNode] = []
        for node in reversed(network.nodes):
            if live.isdisjoint(node.outputs):
                continue
            if isinstance(node, Ensemble):
                node = node.replace(body=prune(node.body))
            elif isinstance(node, Layer) and node.graphs:
                node = node.replace(graphs={key: prune(inner) for key, inner in node.graphs.items()})
            live.update(name for name in node.inputs if name)
            kept.append(node)
        return network.replace(nodes=tuple(reversed(kept)))

    network = prune(model.network)
    constants = {name: value for name, value in model.constants.items() if name in live}
    return model.replace(network=network, constants=constants)


class Names:
    """Hands out names that clash neither with given ones nor with each other."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._next: dict[str, int] = {}

    @classmethod
    def of(cls, model: Model, nodes: bool = True) -> "Names":
        """Names that no value of the model has, and if `nodes`, no node either."""
        taken = {*model.constants, *(port.name for port in model.network.inputs)}
        for node in walk(model.network):
            taken.update((node.name, *node.outputs) if nodes else node.outputs)
            taken.update(port.name for inner in nested(node) for port in inner.inputs)
        return cls(taken)

    def __call__(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._next[stem] = self._next.get(stem, 0) + 1
            name = f"{stem}_{self._next[stem]}"
        self._taken.add(name)
        return name
