"""Counts the stored values that have no filters, by kind."""

from collections import Counter

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge, Layer, Model
from duacompiler.ir_schemas.operators import operator_of
from duacompiler.ir_schemas.traversal import walk
from duacompiler.ir_schemas.uses import Use, Uses, carries
from duacompiler.ir_schemas.values import is_barrier, is_switch, long_axes

_RECURRENT = {3: "biases", 5: "initial states", 6: "initial states", 7: "LSTM peepholes"}


def unfiltered_values(model: Model) -> Counter[str]:
    """With the weights that can drop, these counts add up to all that the model stores."""
    counts: Counter[str] = Counter()
    uses, known = Uses(model.network), set(model.constants)
    for node in walk(model.network):
        if isinstance(node, Edge):
            counts["biases"] += 0 if node.bias is None else node.bias.size
            if not node.droppable:
                counts[_layer(node)] += node.weight.size
        elif isinstance(node, Layer):
            if not node.graphs and known.issuperset(filter(None, node.inputs)):
                known.update(node.outputs)
            if node.holds_weights:
                counts[_layer(node)] += _attribute_values(node)
            elif node.domain and not node.op.startswith("Linear"):  # Its coefficients are in an edge.
                counts[f"constants of {node.op}"] += _attribute_values(node)

    def passes(use: Use) -> bool:
        held = isinstance(use.node, Layer) and use.node.holds_weights
        return not held and (carries(use) or known.issuperset(use.node.outputs))

    optional = {port.name for port in model.network.inputs}
    for name, value in model.constants.items():
        ends = uses.ends(name, passes)
        kind = _kind(value, ends[0]) if ends else "constants that reach an output as they are"
        counts["defaults of inputs" if name in optional else kind] += value.size
    return counts


def _layer(node: Edge | Layer) -> str:
    return f"the layer {node.name!r}"


def _attribute_values(layer: Layer) -> int:
    lists = (np.asarray(v) for v in layer.attributes.values() if isinstance(v, tuple | np.ndarray))
    return sum(values.size for values in lists if values.dtype.kind == "f")


def _kind(value: Array, use: Use) -> str:
    layer = use.node
    if not isinstance(layer, Layer):
        return "constant inputs of layers"
    if layer.holds_weights:
        return _layer(layer)
    if use.op in ("QuantizeLinear", "DequantizeLinear"):
        return "quantization scales"
    if value.dtype.kind in "UO":
        return "labels"
    if value.dtype == bool or is_barrier(value):
        return "masks"
    if value.dtype in (np.int32, np.int64):
        return "shapes and indices"
    if use.op in ("LSTM", "GRU", "RNN"):
        return _RECURRENT.get(use.slot, "constant inputs of layers")
    if "Normalization" in use.op:
        return "normalization"
    if use.op in ("Add", "Sub", "Sum") or (use.op in ("Gemm", "Conv", "ConvTranspose") and use.slot == 2):
        return "added tables, such as positions" if len(long_axes(value)) > 1 else "biases"
    if use.op in ("Mul", "Div"):
        return "masks" if value.size > 1 and is_switch(value) and not value.all() else "gains"
    if use.op == "PRelu" or operator_of(layer).role == "activation":
        return "parameters of activations"
    return f"constants of {use.op}"
