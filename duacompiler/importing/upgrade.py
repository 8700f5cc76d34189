"""Brings a source to one flat dialect: no local functions, and an opset that the generator can use."""

from collections.abc import Iterator

import onnx
import onnx.inliner
import onnx.version_converter

from duacompiler.importing.editing import Editor
from duacompiler.importing.old_operators import BEFORE_CONVERSION, obstacle, rules_for
from duacompiler.importing.unfusing import UNFUSINGS
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Port
from duacompiler.runtime.messages import node_label, readable
from duacompiler.runtime.onnx_file import OnnxFile, all_nodes
from duacompiler.runtime.protos import to_value_info

OLDEST_OPSET = 7
EXPORT_OPSET = 18
_HIDDEN = "duac.hidden"
# Operators that got another meaning in some opset, and that no rule of our own rewrites.
_REDEFINED = {"OneHot": 11, "RoiAlign": 16}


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
    version = opset_of(proto)
    opsets = {"" if e.domain == "ai.onnx" else e.domain: e.version for e in proto.opset_import}
    opsets[""] = version
    if version < OLDEST_OPSET and any(not node.domain for node in proto.graph.node):
        raise DuacError(f"the model has opset {version}; export it again at opset {OLDEST_OPSET} or later")
    del proto.opset_import[:]
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in opsets.items())
    for node in model_nodes(proto):
        if node.domain == "ai.onnx":
            node.domain = ""
    bodies = [(proto.graph.node, [value.name for value in proto.graph.output])]
    for nodes, outputs in (*bodies, *((function.node, function.output) for function in proto.functions)):
        if reason := obstacle(nodes, outputs, version):
            raise _not_upgraded(version, reason)
    try:
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
        proto = onnx.shape_inference.infer_shapes(proto)
        if version < EXPORT_OPSET:
            proto = _converted(proto, version)
        edited = Editor(proto.graph, rules_for(version) | UNFUSINGS).apply()
        return onnx.shape_inference.infer_shapes(proto) if edited or version < EXPORT_OPSET else proto
    except Exception as error:
        raise _not_upgraded(version, readable(error, model_nodes(file.proto))) from error


def _not_upgraded(version: int, reason: str) -> DuacError:
    remedy = f"export it again at opset {max(version, EXPORT_OPSET)}"
    return DuacError(f"cannot upgrade the model from opset {version}: {reason}; {remedy}")


def redefined(file: OnnxFile) -> str | None:
    """A node whose meaning the upgrade may change, if there is one."""
    changed = {op for op, since in _REDEFINED.items() if opset_of(file.proto) < since}
    return next((node_label(node) for node in model_nodes(file.proto) if node.op_type in changed), None)


def opset_of(proto: onnx.ModelProto) -> int:
    """The version of ONNX's standard operators."""
    versions = [entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")]
    return int(versions[-1]) if versions else EXPORT_OPSET


def model_nodes(proto: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node, in subgraphs and local functions too."""
    yield from all_nodes(proto.graph.node)
    for function in proto.functions:
        yield from all_nodes(function.node)


def _converted(proto: onnx.ModelProto, version: int) -> onnx.ModelProto:
    """The converter skips other domains. So one hides the nodes that have rules of our own, and those that
    onnxruntime knows in an opset that lacks them, such as the LayerNormalization that its optimizer writes.
    """
    Editor(proto.graph, BEFORE_CONVERSION).apply()
    own = rules_for(version)
    proto.opset_import.append(onnx.helper.make_opsetid(_HIDDEN, 1))
    for node in model_nodes(proto):
        if not node.domain and (("", node.op_type) in own or not onnx.defs.has(node.op_type, version)):
            node.domain, node.op_type = _HIDDEN, _HIDDEN + node.op_type
    proto = onnx.version_converter.convert_version(proto, EXPORT_OPSET)
    for node in model_nodes(proto):
        if node.domain == _HIDDEN:
            node.domain, node.op_type = "", node.op_type.removeprefix(_HIDDEN)
    del proto.opset_import[[entry.domain for entry in proto.opset_import].index(_HIDDEN)]
    return proto
