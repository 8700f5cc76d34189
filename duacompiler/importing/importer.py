"""From an ONNX file to the IR."""

import json
from dataclasses import replace

import numpy as np

from duacompiler.importing.constants import Constants
from duacompiler.importing.graphs import GraphReader
from duacompiler.importing.upgrade import model_nodes, upgraded
from duacompiler.importing.weights import lift
from duacompiler.ir_schemas.errors import DuacError, FieldError
from duacompiler.ir_schemas.network import FIXED_INPUTS_KEY, AnyNode, Edge, Layer, Model, Network, Port
from duacompiler.ir_schemas.traversal import edges, pruned, rewrite, walk
from duacompiler.ir_schemas.uses import Uses
from duacompiler.ir_schemas.verifier import verify
from duacompiler.runtime.manifest import compiled_manifest
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import onnx_type, to_port

_HEADER = ("producer_name", "producer_version", "domain", "model_version", "doc_string")


def as_source(file: OnnxFile) -> OnnxFile:
    """The user's file as it is, except that a Dropout node in training mode is made inert."""
    if compiled_manifest(file):
        raise DuacError(f"{file.path or 'the model'} is already compiled; give the source it was made from")
    training = [node for node in model_nodes(file.proto) if node.op_type == "Dropout" and any(node.input[2:])]
    for node in training:
        del node.input[2:]
    return replace(file, path=None) if training else file


def import_model(file: OnnxFile) -> Model:
    try:
        model = _import(file)
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        if isinstance(error, DuacError) and not isinstance(error, FieldError):
            raise
        raise DuacError(f"{file.path or 'the model'} is not a valid ONNX model: {error}") from error
    verify(model)
    for edge in edges(model.network):
        if not all(np.isfinite(values).all() for values in (edge.weight, edge.bias) if values is not None):
            raise DuacError(f"the weights of {edge.name!r} hold NaN or infinity; repair the model first")
    return model


def _inputs(file: OnnxFile) -> tuple[Port, ...]:
    """All that a caller may feed. Before IR version 4, an initializer could not be overridden."""
    return tuple(map(to_port, file.proto.graph.input if file.proto.ir_version >= 4 else file.inputs))


def _import(file: OnnxFile) -> Model:
    proto = upgraded(file)
    # Conversion and inference refine the interface, which an export must keep as the user declared it.
    inputs, outputs = _inputs(file), tuple(map(to_port, file.proto.graph.output))
    reader = GraphReader(file.arrays, {port.name for port in (*inputs, *outputs)})
    network = reader.read(proto.graph).replace(inputs=inputs, outputs=outputs)
    network = rewrite(network, lambda node: _with_known_type(node, reader.ports))
    domains = {"", *(node.domain for node in walk(network) if isinstance(node, Layer))}
    model = pruned(
        Model(
            network=network,
            constants=reader.constants,
            opsets={entry.domain: entry.version for entry in proto.opset_import if entry.domain in domains},
            metadata={key: value for key, value in file.metadata.items() if not key.startswith("duac.")},
            header={key: getattr(file.proto, key) for key in _HEADER if getattr(file.proto, key)},
        )
    )
    constants = Constants(model, reader.ports)

    def convert(node: AnyNode) -> list[AnyNode]:
        assert isinstance(node, Layer)
        return _inert(node, constants) if node.op == "Dropout" else lift(node, constants)

    from_defaults = {
        node.name
        for node in walk(model.network)
        if any(name in constants and constants.defaults_in(name) for name in node.inputs[1:2])
    }
    network = _with_biases(rewrite(model.network, convert), constants, from_defaults)
    network = _without_narrow_steps(pruned(model.replace(network=network)).network, constants)
    network = network.replace(inputs=tuple(port for port in inputs if port.name not in constants.fixed))
    fixed = [port.name for port in inputs if port.name in constants.fixed]
    metadata = model.metadata | ({FIXED_INPUTS_KEY: json.dumps(fixed)} if fixed else {})
    return pruned(model.replace(network=network, constants=constants.stored, metadata=metadata))


def _with_known_type(node: AnyNode, ports: dict[str, Port]) -> AnyNode:
    """A CastLike as a Cast, so that a constant stays one when it takes the type of an input."""
    if not isinstance(node, Layer) or node.op != "CastLike" or node.inputs[1] not in ports:
        return node
    to = onnx_type(str(ports[node.inputs[1]].dtype))
    return node.replace(op="Cast", inputs=node.inputs[:1], attributes=node.attributes | {"to": to})


def _without_narrow_steps(network: Network, constants: Constants) -> Network:
    """Stores the constants that are computed from narrow ones, so that every value left can be read out."""

    def store(node: AnyNode) -> list[AnyNode]:
        if not any(map(constants.is_narrow, node.inputs)) or node.outputs[0] not in constants:
            return [node]
        constants.stored |= {name: constants.take(name) for name in node.outputs if name}
        return []

    return rewrite(network, store)


def _inert(dropout: Layer, constants: Constants) -> list[AnyNode]:
    source = dropout.inputs[:1]
    nodes: list[AnyNode] = [
        Layer(name=dropout.name, op="Identity", inputs=source, outputs=dropout.outputs[:1])
    ]
    if mask := "".join(dropout.outputs[1:]):
        shape, name = constants.names(f"{mask}/shape"), constants.names(f"{dropout.name}/mask")
        true = constants.add(f"{mask}/true", np.array(True))
        nodes.append(Layer(name=shape, op="Shape", inputs=source, outputs=(shape,)))
        nodes.append(Layer(name=name, op="Expand", inputs=(true, shape), outputs=(mask,)))
    return nodes


def _with_biases(network: Network, constants: Constants, from_defaults: set[str]) -> Network:
    """Moves into a dense edge the constant vector that is added to its output.

    `from_defaults` names the layers whose weight was an input with a default.
    """
    uses = Uses(network)
    open_edges = {e.outputs[0]: e for e in edges(network) if e.is_matrix and e.bias is None}

    def fuse(node: AnyNode) -> AnyNode:
        if not isinstance(node, Layer) or node.op != "Add":
            return node
        for value, other in (node.inputs, node.inputs[::-1]):
            edge: Edge | None = open_edges.get(value)
            if not edge or len(uses.direct(value)) > 1 or uses.is_returned(value):
                continue
            if constants.is_bias(other, edge.name in from_defaults):
                bias, rank = constants[other], 2 if edge.op == "Gemm" else len(constants.shape(value) or [0])
                if bias.shape[-1:] == (bias.size,) == (edge.units_out,) and bias.ndim <= rank:
                    return edge.replace(bias=constants.take(other).ravel(), outputs=node.outputs)
        return node

    return rewrite(network, fuse)  # The edge without its bias is now dead, and is pruned.
