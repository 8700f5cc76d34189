"""From an ONNX file to the IR."""

from collections import Counter
from dataclasses import replace

import numpy as np

from duacompiler.importing.constants import Constants
from duacompiler.importing.graphs import GraphReader
from duacompiler.importing.upgrade import upgraded
from duacompiler.importing.weights import lift
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer, Model, Network
from duacompiler.ir_schemas.traversal import edges, nested, pruned, rewrite, walk
from duacompiler.ir_schemas.verifier import verify
from duacompiler.runtime.manifest import compiled_manifest
from duacompiler.runtime.onnx_file import OnnxFile, all_nodes
from duacompiler.runtime.protos import to_port

_HEADER = ("producer_name", "producer_version", "domain", "model_version", "doc_string")


def as_source(file: OnnxFile) -> OnnxFile:
    """The user's file as it is, except that a Dropout node in training mode is made inert."""
    if compiled_manifest(file):
        raise DuacError(f"{file.path or 'the model'} is already compiled; give the source it was made from")
    bodies = [file.proto.graph.node, *(function.node for function in file.proto.functions)]
    training = [n for body in bodies for n in all_nodes(body) if n.op_type == "Dropout" and any(n.input[2:])]
    for node in training:
        del node.input[2:]
    return replace(file, path=None) if training else file


def import_model(file: OnnxFile) -> Model:
    try:
        model = _import(file)
    except DuacError:
        raise
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise DuacError(f"{file.path or 'the model'} is not a valid ONNX model: {error}") from error
    verify(model)
    for edge in edges(model.network):
        if not all(np.isfinite(values).all() for values in (edge.weight, edge.bias) if values is not None):
            raise DuacError(f"the weights of {edge.name!r} hold NaN or infinity; repair the model first")
    return model


def _import(file: OnnxFile) -> Model:
    proto = upgraded(file)
    # Conversion and inference refine the interface, which an export must keep as the user declared it.
    inputs, outputs = tuple(map(to_port, file.inputs)), tuple(map(to_port, file.proto.graph.output))
    reader = GraphReader(file.arrays, {port.name for port in (*inputs, *outputs)})
    network = reader.read(proto.graph).replace(inputs=inputs, outputs=outputs)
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
    constants = Constants(model)

    def convert(node: AnyNode) -> list[AnyNode]:
        assert isinstance(node, Layer)
        return _inert(node, constants) if node.op == "Dropout" else lift(node, constants)

    network = _with_biases(rewrite(model.network, convert), constants, reader.ranks)
    return pruned(model.replace(network=network, constants=constants.stored))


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


def _with_biases(network: Network, constants: Constants, ranks: dict[str, int]) -> Network:
    """Moves into a dense edge the constant vector that is added to its output."""
    nodes = list(walk(network))
    uses = Counter(name for node in nodes for name in node.inputs)
    uses.update(p.name for inner in (network, *(g for n in nodes for g in nested(n))) for p in inner.outputs)
    open_edges = {e.outputs[0]: e for e in edges(network) if e.is_matrix and e.bias is None}

    def fuse(node: AnyNode) -> AnyNode:
        if not isinstance(node, Layer) or node.op != "Add":
            return node
        for value, other in (node.inputs, node.inputs[::-1]):
            edge: Edge | None = open_edges.get(value)
            if edge and uses[value] == 1 and other in constants:
                bias, rank = constants[other], 2 if edge.op == "Gemm" else ranks.get(value, 1)
                if bias.shape[-1:] == (bias.size,) == (edge.units_out,) and bias.ndim <= rank:
                    return edge.replace(bias=bias.ravel(), outputs=node.outputs)
        return node

    return rewrite(network, fuse)  # The edge without its bias is now dead, and is pruned.
