"""Takes apart the operators in which onnxruntime's optimizer hides a weight, so that it can be filtered."""

import numpy as np
import onnx

from duacompiler.importing.editing import Editor, Rule, attributes_of

# The attributes that an activation's parameters stand for, in their order.
_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}


def _gemm(node: onnx.NodeProto, editor: Editor) -> None:
    attributes = attributes_of(node)
    activation = attributes.pop("activation", b"Identity").decode()
    own = {key: attributes.pop(key) for key in list(attributes) if key.startswith("activation_")}
    product = editor.add("Gemm", *node.input, name=node.name or node.output[0], **attributes)
    editor.add(activation, product, **{key.removeprefix("activation_"): value for key, value in own.items()})


def _conv(node: onnx.NodeProto, editor: Editor) -> None:
    attributes = attributes_of(node)
    activation = attributes.pop("activation", b"Identity").decode()
    parameters = attributes.pop("activation_params", [])
    value = editor.add("Conv", *filter(None, node.input[:3]), name=node.name or node.output[0], **attributes)
    if residual := "".join(node.input[3:]):
        value = editor.add("Add", value, residual)
    if activation == "Clip":
        editor.add("Clip", value, *(editor.like(bound, node.input[1]) for bound in parameters))
    else:
        editor.add(activation, value, **dict(zip(_PARAMETERS.get(activation, ()), parameters, strict=False)))


def _matmul(node: onnx.NodeProto, editor: Editor) -> None:
    attributes, operands = attributes_of(node), []
    if attributes.get("transBatchA") or attributes.get("transBatchB"):
        return
    for value, side in zip(node.input, "AB", strict=True):
        rank = editor.rank(value)
        if not attributes.get(f"trans{side}") or rank == 1:
            operands.append(value)
        elif rank is None:
            operands.append(editor.add("Einsum", value, equation="...ij->...ji"))
        else:
            operands.append(editor.add("Transpose", value, perm=[*range(rank - 2), rank - 1, rank - 2]))
    product = editor.add("MatMul", *operands, name=node.name or node.output[0])
    if (alpha := np.float32(attributes.get("alpha", 1))) != 1:
        editor.add("Mul", product, editor.like(float(alpha), *node.input))


UNFUSINGS: dict[tuple[str, str], Rule] = {
    ("com.microsoft", "FusedGemm"): _gemm,
    ("com.microsoft", "FusedConv"): _conv,
    ("com.microsoft", "FusedMatMul"): _matmul,
}
