"""A model's bytes in pieces that point at its arrays. Protobuf's own writer would copy them three times."""

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from duacompiler.ir_schemas.base import Array

Pieces = list[bytes | memoryview]
_LENGTH_DELIMITED = 2


def serialized(proto: ModelProto, arrays: Mapping[str, Array]) -> Pieces:
    """`proto`, with `arrays` as further initializers. It loses its graph on the way."""
    graph: Pieces = [proto.graph.SerializeToString(deterministic=True)]
    for name, array in arrays.items():
        head = TensorProto(
            name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype)
        )
        values = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        tensor = [head.SerializeToString(), *_field(TensorProto.RAW_DATA_FIELD_NUMBER, [values])]
        graph += _field(GraphProto.INITIALIZER_FIELD_NUMBER, tensor)
    proto.ClearField("graph")
    return [proto.SerializeToString(deterministic=True), *_field(ModelProto.GRAPH_FIELD_NUMBER, graph)]


def _field(number: int, content: Pieces) -> Pieces:
    return [_varint(number << 3 | _LENGTH_DELIMITED) + _varint(sum(map(len, content))), *content]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
