"""The nodes that a rule for weights builds in place of a layer."""

from duacompiler.importing.constants import Constants
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer


def edge_for(layer: Layer, source: str, **fields: object) -> Edge:
    base = {"name": layer.name, "op": layer.op, "inputs": (source,), "outputs": layer.outputs}
    return Edge.model_validate(base | fields)


def unfilterable(layer: Layer) -> list[AnyNode]:
    return [layer.replace(holds_weights=True)]


def operand_edge(layer: Layer, slot: int, weight: Array, axes: tuple[int, ...], constants: Constants) -> Edge:
    name = constants.names(f"{layer.name}:{slot}")
    return Edge(
        name=name, op=layer.op, inputs=(), outputs=(name,), map="operand", weight=weight, unit_axes=axes
    )


def with_operands(layer: Layer, unit_axes: dict[int, tuple[int, ...]], constants: Constants) -> list[AnyNode]:
    """Feeds each constant operand among `unit_axes` to the layer through an edge of its own."""
    nodes: list[AnyNode] = []
    inputs = list(layer.inputs)
    for slot, axes in unit_axes.items():
        if inputs[slot] in constants and axes and constants[inputs[slot]].size:
            nodes.append(operand_edge(layer, slot, constants.take(inputs[slot]), axes, constants))
            inputs[slot] = nodes[-1].outputs[0]
    return [*nodes, layer.replace(inputs=tuple(inputs))]
