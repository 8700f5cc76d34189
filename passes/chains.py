"""Finds the structure that trees and layers of copies need: a chain of dense layers and activations."""

from collections import defaultdict
from itertools import pairwise

from duacompiler.ir_schemas.dataflow import downstream
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer, Model
from duacompiler.ir_schemas.operators import operator_of
from duacompiler.ir_schemas.traversal import droppable_edges, reads


def is_activation(node: AnyNode, model: Model) -> bool:
    """Whether a node applies one function to each element of its first operand."""
    if not isinstance(node, Layer):
        return False
    scalars = all(
        name in model.constants and model.constants[name].size == 1 for name in node.inputs[1:] if name
    )
    return scalars and (
        node.op in ("Identity", "Cast") or operator_of(node).role in ("activation", "arithmetic")
    )


def readers(model: Model) -> dict[str, list[AnyNode | None]]:
    """The nodes that read each value. None stands for the model's outputs."""
    found: dict[str, list[AnyNode | None]] = defaultdict(list)
    for node in model.network.nodes:
        for name in dict.fromkeys(reads(node)):
            found[name].append(node)
    for port in model.network.outputs:
        found[port.name].append(None)
    return found


def first_edges(model: Model) -> list[Edge]:
    """The edges that no other edge feeds."""
    top = [node for node in model.network.nodes if isinstance(node, Edge)]
    later = downstream(model.network, (edge.outputs[0] for edge in top))
    return [edge for edge in top if edge.inputs and edge.inputs[0] not in later]


def dense_chain(model: Model, purpose: str) -> list[Edge]:
    """The edges from the first that can drop to the last. Each feeds the next through activations."""

    def refuse(node: AnyNode, reason: str) -> DuacError:
        return DuacError(
            f"{purpose} needs a chain of dense layers and activations, but {node.name!r} {reason}; "
            "use the shared topology, which takes any graph"
        )

    top = [node for node in model.network.nodes if isinstance(node, Edge)]
    droppable = droppable_edges(model)
    for edge in droppable:
        if not any(edge is other for other in top):
            raise refuse(edge, "is inside another node")
    names = [edge.name for edge in top]
    chain = top[names.index(droppable[0].name) : names.index(droppable[-1].name) + 1]
    for edge in chain:
        if not edge.is_matrix:
            raise refuse(edge, "is not a dense layer")
    users = readers(model)
    for node, following in pairwise(chain):
        current: AnyNode = node
        while current is not following:
            reader, *others = users[current.outputs[0]]
            if others or reader is None:
                raise refuse(current, "feeds more than the next layer")
            if reader is not following and not is_activation(reader, model):
                raise refuse(reader, "is not an activation")
            current = reader
    return chain
