"""Brings a source to one flat dialect: no local functions, and an opset that the generator can use."""

import onnx
import onnx.inliner
import onnx.version_converter

from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.onnx_file import OnnxFile, all_nodes
from duacompiler.runtime.protos import to_array, to_value_info

OLDEST_OPSET = 7
EXPORT_OPSET = 18


def upgraded(file: OnnxFile) -> onnx.ModelProto:
    """The file's graph with inferred types. Its large arrays stand in it as inputs."""
    proto = file.copy().proto
    listed = {value.name for value in proto.graph.input}
    proto.graph.input.extend(
        to_value_info(Port(name=name, dtype=array.dtype.name, shape=array.shape))
        for name, array in file.arrays.items()
        if name not in listed
    )
    proto.ir_version = max(proto.ir_version, 4)  # Before 4, every initializer had to be an input.
    opsets = {
        "" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in proto.opset_import
    }
    version = opsets.setdefault("", EXPORT_OPSET)
    if version < OLDEST_OPSET and any(not node.domain for node in proto.graph.node):
        raise DuacError(f"the model has opset {version}; export it again at opset {OLDEST_OPSET} or later")
    del proto.opset_import[:]
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in opsets.items())
    try:
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
        if version < EXPORT_OPSET:
            proto = _convert(proto, version)
        return onnx.shape_inference.infer_shapes(proto)
    except Exception as error:
        raise DuacError(
            f"cannot upgrade the model from opset {version}; export it again at opset {EXPORT_OPSET}: {error}"
        ) from error


def _convert(proto: onnx.ModelProto, version: int) -> onnx.ModelProto:
    proto = onnx.version_converter.convert_version(proto, EXPORT_OPSET)
    if version < 11:
        _restore_resize(proto.graph)
    return proto


def _restore_resize(graph: onnx.GraphProto) -> None:
    """The converter leaves Resize with the defaults of opset 11, which sample other points."""
    nodes = list(all_nodes(graph.node))
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
    for node in nodes:
        if node.op_type == "Resize" and not node.domain:
            shrinks = node.input[2] in tensors and to_array(tensors[node.input[2]]).min() < 1
            kept = [attribute for attribute in node.attribute if attribute.name == "mode"]
            old = {
                "coordinate_transformation_mode": "asymmetric",
                "nearest_mode": "ceil" if shrinks else "floor",
            }
            del node.attribute[:]
            node.attribute.extend([*kept, *(onnx.helper.make_attribute(*item) for item in old.items())])
