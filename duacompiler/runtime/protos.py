"""Ports, tensors and nodes of the IR, to and from ONNX's messages."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from google.protobuf import text_format
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Layer, Port


def onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def to_array(tensor: onnx.TensorProto, folder: str = "") -> Array:
    array = numpy_helper.to_array(tensor, folder)
    return array.astype(str) if array.dtype == object else array


def to_tensor(array: Array, name: str = "") -> onnx.TensorProto:
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)


def to_port(value: onnx.ValueInfoProto) -> Port:
    if not value.type.tensor_type.elem_type:
        return Port(
            name=value.name, container=text_format.MessageToString(value.type, as_one_line=True) or None
        )
    tensor = value.type.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return Port(name=value.name, dtype=dtype, shape=shape if tensor.HasField("shape") else None)


def to_value_info(port: Port) -> onnx.ValueInfoProto:
    if port.dtype is not None:
        return helper.make_tensor_value_info(port.name, onnx_type(port.dtype), port.shape)
    value = onnx.ValueInfoProto(name=port.name)
    if port.container:
        text_format.Parse(port.container, value.type)
    return value


def make_node(
    op: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, object], domain: str = ""
) -> onnx.NodeProto:
    node = helper.make_node(op, inputs, outputs, domain=domain or None)
    node.attribute.extend(
        helper.make_attribute(key, to_tensor(value) if isinstance(value, np.ndarray) else value)
        for key, value in sorted(attributes.items())
    )
    return node


def make_model(graph: onnx.GraphProto, opsets: Mapping[str, int]) -> onnx.ModelProto:
    """A model with the oldest IR version that its opsets allow, which the most runtimes load."""
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    ir_version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    return helper.make_model(graph, opset_imports=imports, ir_version=ir_version)


def model_and_feeds(
    layers: Sequence[Layer], given: Mapping[str, Array], outputs: Sequence[str], opsets: Mapping[str, int]
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A model in which `layers` make `outputs` from the `given` values, and those that it must be fed."""
    # NumPy cannot hand onnxruntime strings or its narrow types, so those go in as initializers.
    feeds = {name: value for name, value in given.items() if value.dtype.isbuiltin == 1}
    graph = helper.make_graph(
        [make_node(n.op, n.inputs, n.outputs, n.attributes, n.domain) for n in layers],
        "layers",
        [to_value_info(Port(name=name, dtype=v.dtype.name, shape=v.shape)) for name, v in feeds.items()],
        [to_value_info(Port(name=name)) for name in outputs],
        [to_tensor(value, name) for name, value in given.items() if name not in feeds],
    )
    return make_model(graph, opsets), feeds
