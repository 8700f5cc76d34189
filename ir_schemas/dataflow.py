"""Which values are computed from which."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from duacompiler.ir_schemas.network import Layer, Network
from duacompiler.ir_schemas.operators import data_inputs
from duacompiler.ir_schemas.traversal import reads

if TYPE_CHECKING:  # It is slow to load, and most commands do without it.
    import networkx as nx


def dataflow(network: Network, without: Iterable[str] = ()) -> "nx.DiGraph[str]":
    """An arc from each value to those computed from its contents, skipping the nodes named `without`."""
    import networkx as nx

    skipped = set(without)
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(port.name for port in (*network.inputs, *network.outputs))
    for node in network.nodes:
        sources = data_inputs(node) if isinstance(node, Layer) and not node.graphs else reads(node)
        targets = [name for name in node.outputs if name]
        graph.add_nodes_from([*sources, *targets])
        if node.name not in skipped:
            graph.add_edges_from((source, target) for source in sources for target in targets)
    return graph


def downstream(graph: "nx.DiGraph[str]", values: Iterable[str]) -> set[str]:
    """`values` and all that is computed from them."""
    import networkx as nx

    return {name for level in nx.bfs_layers(graph, [v for v in values if v in graph]) for name in level}
