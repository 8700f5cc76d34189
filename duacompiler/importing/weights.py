"""Turns each use of a weight into an edge, and flags the layers whose weights cannot become one."""

from collections.abc import Callable

import numpy as np

from duacompiler.importing.constants import Constants
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import AnyNode, Edge, Layer

_OPAQUE_WEIGHTS = {
    *("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul", "DeformConv"),
    *("SVMClassifier", "SVMRegressor", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"),
}
# The operands that are weights whenever they are constant.
_WEIGHT_SLOTS = {
    **dict.fromkeys(("Gemm", "MatMul"), slice(0, 2)),
    **dict.fromkeys(("Conv", "ConvTranspose"), slice(1, 2)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), slice(1, 3)),
    "Einsum": slice(None),
}


def lift(layer: Layer, constants: Constants) -> list[AnyNode]:
    """The nodes that compute what `layer` does, with its weights in edges."""
    if layer.outputs[0] in constants:
        return [layer]
    weights = layer.inputs[_WEIGHT_SLOTS.get(layer.op, slice(0))]
    if _is_opaque(layer, weights, constants):
        return [layer.replace(holds_weights=True)]
    if layer.domain == "ai.onnx.ml" and layer.op in ("LinearClassifier", "LinearRegressor"):
        return _linear_model(layer, constants)
    if layer.domain or layer.op not in _RULES:
        return [layer]
    if weights and not any(name in constants and constants[name].size for name in weights):
        return [layer]
    return _RULES[layer.op](layer, constants)


def _is_opaque(layer: Layer, weights: tuple[str, ...], constants: Constants) -> bool:
    if layer.op in _OPAQUE_WEIGHTS:
        return True
    if layer.domain not in ("", "ai.onnx.ml"):
        return any(name in constants and constants[name].ndim >= 2 for name in layer.inputs)
    if layer.op in ("GatherElements", "GatherND"):
        return _table(layer, constants) is not None
    return any(
        constants.hides_weights(name) or (name in constants and constants[name].dtype.kind != "f")
        for name in weights
    )


def _table(layer: Layer, constants: Constants) -> Array | None:
    name = layer.inputs[0]
    is_table = name in constants and constants[name].ndim >= 2 and constants[name].dtype.kind == "f"
    return constants[name] if is_table else None


def _edge(layer: Layer, source: str, **fields: object) -> Edge:
    base = {"name": layer.name, "op": layer.op, "inputs": (source,), "outputs": layer.outputs}
    return Edge.model_validate(base | fields)


def _then(nodes: list[AnyNode], op: str, operand: str, constants: Constants) -> None:
    """Lets the last node's output pass through `op` on its way."""
    last = nodes[-1]
    between = constants.names(f"{last.outputs[0]}/before_{op}")
    nodes[-1] = last.replace(outputs=(between,))
    name = constants.names(f"{last.name}/{op}")
    nodes.append(Layer(name=name, op=op, inputs=(between, operand), outputs=last.outputs))


def _before(
    layer: Layer, op: str, operands: tuple[str, ...], constants: Constants, **attributes: int
) -> Layer:
    name = constants.names(f"{layer.name}/{op}")
    return Layer(name=name, op=op, inputs=operands, outputs=(name,), attributes=dict(attributes))


def _matmul(layer: Layer, constants: Constants) -> list[AnyNode]:
    left, right = layer.inputs
    if right in constants:
        weight = constants[right]
        return [_edge(layer, left, map="dense", weight=weight, unit_axes=(max(weight.ndim - 2, 0),))]
    weight = constants[left]
    return [_edge(layer, right, map="left", weight=weight, unit_axes=(weight.ndim - 1,))]


def _gemm(layer: Layer, constants: Constants) -> list[AnyNode]:
    slot = int(layer.inputs[1] in constants)
    flags = [bool(layer.attributes.get(key, 0)) for key in ("transA", "transB")]
    weight, source = constants[layer.inputs[slot]], layer.inputs[1 - slot]
    nodes: list[AnyNode] = [_before(layer, "Transpose", (source,), constants)] if flags[1 - slot] else []
    nodes.append(
        _edge(
            layer,
            nodes[0].outputs[0] if nodes else source,
            map="dense" if slot else "left",
            weight=weight,
            unit_axes=(int(flags[slot] == bool(slot)),),
        )
    )
    alpha, beta = (np.asarray(layer.attributes.get(key, 1.0), weight.dtype) for key in ("alpha", "beta"))
    if alpha != 1:
        _then(nodes, "Mul", constants.add(f"{layer.name}/alpha", alpha), constants)
    if beta != 0 and (bias := "".join(layer.inputs[2:])):
        if beta != 1:
            factor = constants.add(f"{layer.name}/beta", beta)
            nodes.insert(0, _before(layer, "Mul", (bias, factor), constants))
            bias = nodes[0].outputs[0]
        _then(nodes, "Add", bias, constants)
    return nodes


def _convolution(layer: Layer, constants: Constants) -> list[AnyNode]:
    bias = "".join(layer.inputs[2:])
    forward = layer.op == "Conv"
    if layer.inputs[0] in constants or (bias and bias not in constants):
        return _operands(layer, {1: (int(forward),)}, constants)
    edge = _edge(
        layer,
        layer.inputs[0],
        map="conv" if forward else "conv-transpose",
        attributes=layer.attributes,
        weight=constants[layer.inputs[1]],
        unit_axes=(int(forward),),
        bias=constants[bias] if bias else None,
    )
    return [edge]


def _operands(layer: Layer, unit_axes: dict[int, tuple[int, ...]], constants: Constants) -> list[AnyNode]:
    """Feeds each constant operand among `unit_axes` to the layer through an edge of its own."""
    nodes: list[AnyNode] = []
    inputs = list(layer.inputs)
    for slot, axes in unit_axes.items():
        if inputs[slot] in constants and axes:
            name = constants.names(f"{layer.name}:{slot}")
            weight = constants[inputs[slot]]
            nodes.append(
                Edge(
                    name=name,
                    op=layer.op,
                    inputs=(),
                    outputs=(name,),
                    map="operand",
                    weight=weight,
                    unit_axes=axes,
                )
            )
            inputs[slot] = name
    return [*nodes, layer.replace(inputs=tuple(inputs))]


def _recurrent(layer: Layer, constants: Constants) -> list[AnyNode]:
    # Both directions read the same inputs, but each has hidden units of its own.
    return _operands(layer, {1: (2,), 2: (0, 2)}, constants)


def _einsum(layer: Layer, constants: Constants) -> list[AnyNode]:
    terms, arrow, result = str(layer.attributes["equation"]).replace(" ", "").partition("->")
    unit_axes = {}
    for slot, term in enumerate(terms.split(",")):
        if layer.inputs[slot] in constants:
            labels = term.replace("...", "." * (constants[layer.inputs[slot]].ndim - len(term) + 3))
            summed = [c != "." and terms.count(c) > 1 and not (arrow and c in result) for c in labels]
            unit_axes[slot] = tuple(np.flatnonzero(summed).tolist())
    return _operands(layer, unit_axes, constants)


def _gather(layer: Layer, constants: Constants) -> list[AnyNode]:
    if (table := _table(layer, constants)) is None:
        return [layer]
    axis = int(np.asarray(layer.attributes.get("axis", 0))) % table.ndim
    if axis or table.ndim > 2:
        return _operands(layer, {0: (axis,)}, constants)
    return [_edge(layer, layer.inputs[1], map="embedding", weight=table, unit_axes=(0,))]


def _linear_model(layer: Layer, constants: Constants) -> list[AnyNode]:
    """An edge computes the scores. The operator stays, with unit weights, for its labels and link."""
    intercepts = np.asarray(layer.attributes.get("intercepts", ()), np.float32)
    scores = intercepts.size if layer.op == "LinearClassifier" else layer.attributes.get("targets", 1)
    if not isinstance(scores, int) or not scores:
        return [layer.replace(holds_weights=True)]
    cast = _before(layer, "Cast", layer.inputs, constants, to=1)
    name = constants.names(f"{layer.name}/scores")
    edge = _edge(
        layer,
        cast.outputs[0],
        outputs=(name,),
        map="dense",
        weight=np.asarray(layer.attributes["coefficients"], np.float32).reshape(scores, -1),
        unit_axes=(1,),
        bias=intercepts if intercepts.size == scores else None,
    )
    unit = {"coefficients": tuple(np.eye(scores).ravel().tolist()), "intercepts": (0.0,) * scores}
    return [cast, edge, layer.replace(name=name, inputs=(name,), attributes=layer.attributes | unit)]


_RULES: dict[str, Callable[[Layer, Constants], list[AnyNode]]] = {
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Gather": _gather,
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), _recurrent),
}
