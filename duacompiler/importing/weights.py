"""Turns each use of a weight into an edge, and flags the layers whose weights cannot become one."""

from collections.abc import Callable

import numpy as np

from duacompiler.importing.constants import Constants
from duacompiler.importing.lifting import edge_for, unfilterable, with_operands
from duacompiler.importing.products import choice, joined, makes_angles, product
from duacompiler.importing.tables import converted, lookup
from duacompiler.ir_schemas.network import AnyNode, Layer
from duacompiler.ir_schemas.operators import OWN_DOMAINS, Family, inputs_at, operator_of
from duacompiler.ir_schemas.values import is_float, long_axes, varies


def lift(layer: Layer, constants: Constants) -> list[AnyNode]:
    """The nodes that compute what `layer` does, with its weights in edges."""
    if layer.outputs[0] in constants:
        return [layer]
    operator = operator_of(layer)
    weights = inputs_at(layer, operator.weights)
    if _is_opaque(layer, weights, constants):
        return unfilterable(layer)
    rule = lookup if operator.entries else RULES[operator.family]
    if not rule or (weights and not any(name in constants and constants[name].size for name in weights)):
        return [layer]
    return rule(layer, constants)


def _is_opaque(layer: Layer, weights: tuple[str, ...], constants: Constants) -> bool:
    if layer.domain not in OWN_DOMAINS:
        return _foreign_weights(layer, constants)
    if any(name in constants and not is_float(constants[name]) for name in weights):
        return True
    if not any(map(constants.hides_weights, weights)):
        return False
    # Frequencies times positions, as in a rotary encoding, are no layer.
    columns = all((constants.shape(name) or (0,))[-1] == 1 for name in weights[:1])
    return not (operator_of(layer).family == "matmul" and columns and makes_angles(layer, constants))


def _foreign_weights(layer: Layer, constants: Constants) -> bool:
    """Whether an operator that we know nothing of has a matrix, or a vector that may be a packed one."""
    multiplies = any(word in layer.op for word in ("MatMul", "Gemm", "Conv", "Gather"))
    stored = [value for value in layer.attributes.values() if isinstance(value, np.ndarray)]
    stored += [constants[name] for name in layer.inputs if name in constants]
    return (
        any(value.ndim >= 2 for value in stored)
        or any(map(constants.hides_weights, layer.inputs))
        or (multiplies and any(name in constants and varies(constants[name]) for name in layer.inputs[:2]))
    )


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
        weight = constants.take(right)
        return [edge_for(layer, left, map="dense", weight=weight, unit_axes=(max(weight.ndim - 2, 0),))]
    weight = constants.take(left)
    return [edge_for(layer, right, map="left", weight=weight, unit_axes=(weight.ndim - 1,))]


def _gemm(layer: Layer, constants: Constants) -> list[AnyNode]:
    slot = int(layer.inputs[1] in constants)
    flags = [bool(layer.attributes.get(key, 0)) for key in ("transA", "transB")]
    weight, source = constants.take(layer.inputs[slot]), layer.inputs[1 - slot]
    nodes: list[AnyNode] = [_before(layer, "Transpose", (source,), constants)] if flags[1 - slot] else []
    nodes.append(
        edge_for(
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
    if layer.inputs[1] not in constants:  # The input is the kernel, and slides over stored maps.
        return with_operands(layer, {0: (1,)}, constants)
    own_bias = not bias or constants.is_bias(bias, bool(constants.defaults_in(layer.inputs[1])))
    if layer.inputs[0] in constants or not own_bias:
        return with_operands(layer, {1: (int(forward),)}, constants)
    edge = edge_for(
        layer,
        layer.inputs[0],
        map="conv" if forward else "conv-transpose",
        attributes=layer.attributes,
        weight=constants.take(layer.inputs[1]),
        unit_axes=(int(forward),),
        bias=constants.take(bias) if bias else None,
    )
    return [edge]


def _recurrent(layer: Layer, constants: Constants) -> list[AnyNode]:
    # Both directions read the same inputs, but each has hidden units of its own.
    return with_operands(layer, {1: (2,), 2: (0, 2)}, constants)


def _einsum(layer: Layer, constants: Constants) -> list[AnyNode]:
    terms, arrow, result = str(layer.attributes["equation"]).replace(" ", "").partition("->")
    unit_axes = {}
    for slot, term in enumerate(terms.split(",")):
        if layer.inputs[slot] in constants:
            labels = term.replace("...", "." * (constants[layer.inputs[slot]].ndim - len(term) + 3))
            summed = [c != "." and terms.count(c) > 1 and not (arrow and c in result) for c in labels]
            # A product that sums over nothing is an outer product, or a gain if the weight is a vector.
            long = long_axes(constants[layer.inputs[slot]])
            outer = len(long) > 1 or any(terms.count(labels[axis]) == 1 for axis in long)
            unit_axes[slot] = tuple(np.flatnonzero(summed).tolist()) or long[: int(outer)]
    return with_operands(layer, unit_axes, constants)


def _attention(layer: Layer, constants: Constants) -> list[AnyNode]:
    """Stored queries, keys or values. Their last axis is that of the features."""
    stored = {slot: constants[name] for slot, name in enumerate(layer.inputs[:3]) if name in constants}
    return with_operands(layer, {slot: long_axes(value)[-1:] for slot, value in stored.items()}, constants)


def _linear_model(layer: Layer, constants: Constants) -> list[AnyNode]:
    """An edge computes the scores. The operator stays, with unit weights, for its labels and link."""
    intercepts = np.asarray(layer.attributes.get("intercepts", ()), np.float32)
    scores = intercepts.size if layer.op == "LinearClassifier" else layer.attributes.get("targets", 1)
    if not isinstance(scores, int) or not scores:
        return unfilterable(layer)
    cast = _before(layer, "Cast", layer.inputs, constants, to=1)
    name = constants.names(f"{layer.name}/scores")
    edge = edge_for(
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


def _encoder(layer: Layer, constants: Constants) -> list[AnyNode]:
    """A map from labels to floats is a table of weights, kept in an attribute."""
    values = np.asarray(layer.attributes.get("values_floats", layer.attributes.get("values_tensor", ())))
    return unfilterable(layer) if is_float(values) and varies(values) else [layer]


RULES: dict[Family, Callable[[Layer, Constants], list[AnyNode]] | None] = {
    "matmul": _matmul,
    "gemm": _gemm,
    "convolution": _convolution,
    "einsum": _einsum,
    "attention": _attention,
    "recurrent": _recurrent,
    "linear-model": _linear_model,
    "encoder": _encoder,
    "opaque": lambda layer, constants: unfilterable(layer),
    "choice": choice,
    **dict.fromkeys(("cast", "dequantize"), converted),
    **dict.fromkeys(("product", "quotient"), product),
    **dict.fromkeys(("sum", "difference", "join"), joined),
    # These families have no weights, except in a table that they look up.
    **dict.fromkeys(("activation", "rectifier", "sloped", "arithmetic", "reshape", "move", "shape")),
    **dict.fromkeys(("mean-pool", "max-pool", "total", "mean", "reduction", "softmax", "log-softmax")),
    **dict.fromkeys(("batch-norm", "layer-norm", "rms-norm", "quantize", "random", "other")),
}
