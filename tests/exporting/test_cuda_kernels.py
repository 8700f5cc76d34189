"""The nodes that an export adds keep to what onnxruntime 1.32 can run on CUDA."""

import numpy as np
import onnx
import pytest

import duacompiler as duac
from tests.networks import mlp, parse

FLOATS, NUMBERS = {"float", "double"}, {"float", "double", "int32", "int64"}
# By operator, the types of its first operand that we use and that have a kernel
KERNELS = {
    **dict.fromkeys(
        ["Add", "Sub", "Mul", "Div", "Sign", "Less", "LessOrEqual", "CumSum", "ReduceSum", "Range", "Tile"],
        NUMBERS,
    ),
    **dict.fromkeys(
        ["Gemm", "MatMul", "Sum", "Tanh", "Relu", "Min", "Pad", "ReduceMean", "ReduceMax", "Dropout"], FLOATS
    ),
    **{key: {"int32"} for key in ["BitwiseAnd", "BitwiseXor"]},
    **dict.fromkeys(
        [
            "Cast",
            "Concat",
            "Expand",
            "Gather",
            "GatherElements",
            "Identity",
            "Loop",
            "Reshape",
            "ScatterElements",
            "Scan",
            "Shape",
            "Slice",
            "Split",
            "Transpose",
            "Unsqueeze",
        ],
        NUMBERS | {"bool", "uint8"},
    ),
}
COUNTS = duac.EdgeReplication(per_block={"dense1": duac.Copies.of(np.resize([1, 2, 3], (733, 727)))})
CASES = {
    "one copy": (mlp(40, 30, 4, opset=22), ["edge-replication"]),
    "a patched sweep": (mlp(401, 399, 2), ["edge-replication:copies=30"]),
    "patches": (mlp(733, 727, 2), ["edge-replication:copies=30"]),
    "a count per weight": (mlp(733, 727, 2), [COUNTS]),
    "tree": (mlp(5, 6, 2), ["edge-replication:copies=4,topology=tree", "first-layer-precomposition"]),
    "subsets": (mlp(2, 3, 1), ["subset-expansion", "copy-averaging:copies=50"]),
    "averaging": (mlp(20, 30, 1), ["copy-averaging:copies=50"]),
}


def without_kernels(graph, types):
    types = types | {
        v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)
    }
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type != "RandomUniform":
            kind = onnx.TensorProto.DataType.Name(types[node.input[0]]).lower()
            if kind not in KERNELS.get(node.op_type, ()):
                yield node.op_type, kind
        for attribute in node.attribute:
            yield from without_kernels(attribute.g, types)


def left_to_the_cpu(model):
    return set(without_kernels(onnx.shape_inference.infer_shapes(model).graph, {}))


@pytest.mark.parametrize("filters", ["random", "inputs"])
@pytest.mark.parametrize("case", CASES)
def test_every_node_has_a_kernel(case, filters):
    source, passes = CASES[case]
    assert left_to_the_cpu(duac.export(duac.opt(source, passes=passes), filters)) == set()


def test_a_type_without_a_kernel_is_found():
    assert left_to_the_cpu(parse("g (int32[3] x) => (int32[3] y) { y = Relu (x) }")) == {("Relu", "int32")}
