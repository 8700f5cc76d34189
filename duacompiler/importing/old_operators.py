"""Old operators that onnx's converter would change or break, written out in opset 18 or else refused."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import onnx

from duacompiler.importing.editing import Editor, Rule, attributes_of
from duacompiler.ir_schemas.operators import members
from duacompiler.runtime.messages import node_label
from duacompiler.runtime.onnx_file import all_nodes

_SHAPES = members("shape")


def _over_flattened_axes(node: onnx.NodeProto, editor: Editor) -> None:
    """Before opset 13, Softmax and its kin treat all axes from `axis` on as one."""
    x, axis = node.input[0], attributes_of(node).get("axis", 1)
    if axis == -1 or axis + 1 == editor.rank(x):
        editor.add(node.op_type, x, name=node.name, axis=-1)
    else:
        flat = editor.add(node.op_type, editor.add("Flatten", x, axis=axis), name=node.name, axis=-1)
        editor.add("Reshape", flat, editor.add("Shape", x), allowzero=1)


def _clip(node: onnx.NodeProto, editor: Editor) -> None:
    x, given = node.input[0], attributes_of(node)
    bounds = [editor.like(given[end], x) if end in given else "" for end in ("min", "max")]
    editor.add("Clip", x, *bounds, name=node.name)


def _pad(node: onnx.NodeProto, editor: Editor) -> None:
    x, given = node.input[0], attributes_of(node)
    operands = [x, editor.constant(np.array(given["pads"], np.int64))]
    operands += [editor.like(given["value"], x)] if given.get("value") else []
    editor.add("Pad", *operands, name=node.name, mode=given.get("mode", "constant"))


def _resize(node: onnx.NodeProto, editor: Editor) -> None:
    """Before opset 11, the nearest point is the next one on an axis that shrinks, and else the last one."""
    x, given = node.input[0], attributes_of(node)
    known = np.array(given["scales"], np.float32) if "scales" in given else editor.stored(node.input[1])
    scales = editor.constant(np.asarray(known)) if "scales" in given else node.input[1]
    mode = given.get("mode", b"nearest").decode().replace("bilinear", "linear")
    resize = partial(editor.add, "Resize", mode=mode, coordinate_transformation_mode="asymmetric")
    if mode != "nearest" or node.op_type == "Upsample" or (known is not None and known.min() >= 1):
        resize(x, "", scales, name=node.name, nearest_mode="floor")
    elif known is not None and known.max() <= 1:
        resize(x, "", scales, name=node.name, nearest_mode="ceil")
    else:
        one = editor.constant(np.ones((), np.float32))
        shrunk = resize(x, "", editor.add("Min", scales, one), nearest_mode="ceil")
        resize(shrunk, "", editor.add("Max", scales, one), name=node.name, nearest_mode="floor")


def _scaled_image(node: onnx.NodeProto, editor: Editor) -> None:
    x, given = node.input[0], attributes_of(node)
    scaled = editor.add("Mul", x, editor.like(given.get("scale", 1.0), x), name=node.name)
    if "bias" in given:
        editor.add("Add", scaled, editor.like(np.reshape(given["bias"], (-1, 1, 1)), x))


def _affine(node: onnx.NodeProto, editor: Editor) -> None:
    x, given = node.input[0], attributes_of(node)
    scaled = editor.add("Mul", x, editor.like(given.get("alpha", 1.0), x), name=node.name)
    editor.add("Add", scaled, editor.like(given.get("beta", 0.0), x))


def _tensorflow_nearest(node: onnx.NodeProto, editor: Editor) -> None:
    """Opset 13 drops TensorFlow's coordinates. They are half a pixel on, so their floor is a rounding."""
    given, key = attributes_of(node), "coordinate_transformation_mode"
    modes = given.get(key), given.get("mode", b"nearest"), given.get("nearest_mode")
    if modes == (b"tf_half_pixel_for_nn", b"nearest", b"floor"):
        given |= {key: "half_pixel", "nearest_mode": "round_prefer_ceil"}
        editor.add("Resize", *node.input, name=node.name, **given)


# Rules that stay in the file's own opset, and give the converter a node that it accepts.
BEFORE_CONVERSION: dict[tuple[str, str], Rule] = {("", "Resize"): _tensorflow_nearest}
# Each operator, with the first opset from which the converter keeps its meaning.
_RULES: dict[str, tuple[int, Rule]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), (13, _over_flattened_axes)),
    **dict.fromkeys(("Resize", "Upsample"), (11, _resize)),
    "Clip": (11, _clip),
    "Pad": (11, _pad),
    "ImageScaler": (10, _scaled_image),
    "Affine": (10, _affine),
}


def rules_for(opset: int) -> dict[tuple[str, str], Rule]:
    return {("", op): rule for op, (since, rule) in _RULES.items() if opset < since}


def obstacle(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], opset: int) -> str | None:
    """Names a node of a graph or function that has no equal in later opsets, and says why."""
    if opset >= 12:
        return None
    readers = (node for node in all_nodes(nodes) if node.op_type not in _SHAPES)
    read = {*outputs, *(name for node in readers for name in node.input if name)}
    for node in nodes:
        if (node.domain, node.op_type) == ("", "Scan") and opset < 9:
            return f"the node {node_label(node)} has an axis of examples, which later opsets lack"
        # onnxruntime fills the mask with zeros before opset 12, and with ones from then on.
        if (node.domain, node.op_type) == ("", "Dropout") and read & {*node.output[1:]}:
            return f"the mask of the node {node_label(node)} is read, and has other values in later opsets"
        for graph in (attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH):
            if found := obstacle(graph.node, (value.name for value in graph.output), opset):
                return found
    return None
