"""Computes a constant from the layers that make it, in one run, so that none of the steps must suit NumPy."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.network import Layer, Port
from duacompiler.runtime.onnx_file import OnnxFile
from duacompiler.runtime.protos import make_model, make_node, to_port, to_tensor, to_value_info
from duacompiler.runtime.session import RunError, Session


def fold(name: str, layers: Sequence[Layer], given: Mapping[str, Array], opsets: Mapping[str, int]) -> Array:
    """The value `name`, which the last of `layers` makes from `given`."""
    # NumPy cannot hand onnxruntime strings or its narrow types, so those go in as initializers.
    feeds = {key: value for key, value in given.items() if value.dtype.isbuiltin == 1}
    graph = helper.make_graph(
        [make_node(n.op, n.inputs, n.outputs, n.attributes, n.domain) for n in layers],
        "constant",
        [to_value_info(Port(name=key, dtype=v.dtype.name, shape=v.shape)) for key, v in feeds.items()],
        [to_value_info(Port(name=name))],
        [to_tensor(value, key) for key, value in given.items() if key not in feeds],
    )
    proto = make_model(graph, opsets)
    dtype = np.dtype(to_port(onnx.shape_inference.infer_shapes(proto).graph.output[0]).dtype)
    if narrow := dtype.isbuiltin == 2:  # Nor can it take them back. float32 holds each exactly.
        proto.graph.node.append(make_node("Cast", [name], ["duac_wide"], {"to": onnx.TensorProto.FLOAT}))
        proto.graph.output[0].name = "duac_wide"
    try:
        (value,) = Session(OnnxFile(proto), once=True).run(feeds).values()
    except RunError as error:
        raise DuacError(
            f"onnxruntime cannot compute the constant at {layers[-1].name!r} ({layers[-1].op}); "
            "export the model with its constants folded, as floats"
        ) from error
    if isinstance(value, list):  # A sequence stands for all of its values.
        return np.concatenate([np.zeros(0, np.float32), *(item.ravel() for item in value)])
    return np.asarray(value, dtype if narrow else None)
