"""The IR as text."""

from collections.abc import Iterator

from duacompiler.ir_schemas.filters import FilterBlocks
from duacompiler.ir_schemas.network import AnyNode, Edge, Ensemble, Layer, Model, Network, Port
from duacompiler.ir_schemas.sizes import Size, size_of
from duacompiler.ir_schemas.traversal import edges
from duacompiler.ir_schemas.wording import printable, span, spelled


def to_text(model: Model, size: Size | None = None) -> str:
    size = size or size_of(model)
    all_edges = edges(model.network)
    weights = sum(edge.weight.size for edge in all_edges)
    totals = f"{len(all_edges)} weighted layers, {weights:,} weights, {size.edges:,} droppable edges"
    if fixed := model.fixed_inputs:
        totals = f"the optional inputs {', '.join(map(repr, fixed))} are fixed at their defaults; {totals}"
    lines = [*_network("network", model.network), f"{totals}, {size.filters:,} filters"]
    return "\n".join(map(printable, lines))


def _port(port: Port) -> str:
    shape = "" if port.shape is None else spelled(port.shape)
    return f"{port.name}: {port.dtype}{shape}" if port.dtype else port.name


def _network(label: str, network: Network) -> Iterator[str]:
    yield f"{label} ({', '.join(map(_port, network.inputs))}) -> ({', '.join(map(_port, network.outputs))})"
    for node in network.nodes:
        yield from ("  " + line for line in _node(node))


def _node(node: AnyNode) -> Iterator[str]:
    start = f"{', '.join(node.outputs)} = {node.kind} {node.name!r}"
    operands = f"({', '.join(node.inputs)})"
    if isinstance(node, Layer):
        yield f"{start} {node.op}{operands}" + " with weights that cannot be filtered" * node.holds_weights
        for key, inner in node.graphs.items():
            yield from ("  " + line for line in _network(key, inner))
    elif isinstance(node, Edge):
        extras = " + bias" * (node.bias is not None) + ", centered" * (node.center is not None)
        yield f"{start} {node.op}{operands} {node.map} {spelled(node.weight.shape)}{extras}"
        if wiring := node.wiring:
            whose = "own" if wiring.tree else "common"
            yield f"  {wiring.vertices:,} vertices, each on {wiring.sources:,} {whose} sources"
        if node.filters:
            yield "  " + _filters(node.filters)
    elif isinstance(node, Ensemble):
        sizes = f"{node.counts.size:,} terms, {sum(node.counts.tolist()):,} copies"
        yield f"{start} {sizes}, coefficients {span(node.coefficients)}"
        yield from ("  " + line for line in _network("body", node.body))
    else:
        yield f"{start} {operands}: {node.describe()}"


def _filters(filters: FilterBlocks) -> str:
    parts = f"blocks {spelled(filters.shape)}", filters.law.describe(), filters.redundancy.describe()
    return f"filters {filters.identity!r}: {', '.join(parts)}"
