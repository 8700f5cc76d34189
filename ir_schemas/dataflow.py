"""Which values are computed from which."""

from collections.abc import Container, Iterable

from duacompiler.ir_schemas.network import AnyNode, Layer, Network
from duacompiler.ir_schemas.operators import data_inputs
from duacompiler.ir_schemas.traversal import reads


def sources(node: AnyNode) -> list[str]:
    """The values whose contents a node reads."""
    return [*data_inputs(node)] if isinstance(node, Layer) and not node.graphs else reads(node)


def downstream(network: Network, values: Iterable[str], without: Container[str] = ()) -> set[str]:
    """`values` and all that is computed from their contents, except through the nodes named `without`."""
    reached = set(values)
    for node in network.nodes:
        if node.name not in without and not reached.isdisjoint(sources(node)):
            reached.update(filter(None, node.outputs))
    return reached
