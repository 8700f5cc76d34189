"""The ways in which an export may spell the nodes of a source."""

from contextlib import suppress

import onnx
import onnx.version_converter

from duacompiler.importing.graphs import GraphReader
from duacompiler.importing.importer import import_model
from duacompiler.importing.upgrade import EXPORT_OPSET, opset_of, upgraded
from duacompiler.ir_schemas.network import Model
from duacompiler.runtime.onnx_file import OnnxFile, all_nodes


def spellings(source: OnnxFile) -> list[Model]:
    """The source with its weights in edges, with all of them in plain layers, and as onnx upgrades it.

    Its own values have the same names in all three.
    """
    imported, ours = import_model(source), upgraded(source)
    models = [imported, _as_layers(source, ours.graph)]
    if opset_of(source.proto) < EXPORT_OPSET:
        with suppress(RuntimeError, ValueError, onnx.version_converter.ConvertError):  # Then no file has it.
            theirs = onnx.version_converter.convert_version(source.to_proto(), EXPORT_OPSET)
            _copy_resizing(ours.graph, theirs.graph)
            models.append(_as_layers(source, theirs.graph))
    return models


def _as_layers(source: OnnxFile, graph: onnx.GraphProto) -> Model:
    reader = GraphReader(source.arrays, {value.name for value in (*source.inputs, *graph.output)})
    return Model(network=reader.read(graph), constants=reader.constants)


def _copy_resizing(ours: onnx.GraphProto, theirs: onnx.GraphProto) -> None:
    """The converter leaves out which points an old Resize samples, and no export does."""
    resizes = {node.output[0]: node for node in all_nodes(ours.node) if node.op_type == "Resize"}
    for node in all_nodes(theirs.node):
        if node.op_type == "Resize" and (same := resizes.get(node.output[0])):
            given = {"mode", *(attribute.name for attribute in node.attribute)}
            node.attribute.extend(attribute for attribute in same.attribute if attribute.name not in given)
