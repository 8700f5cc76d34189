"""Layers that are written with elementwise operators, told apart from gains, masks and positions."""

import numpy as np

from duacompiler.importing.constants import Constants
from duacompiler.importing.lifting import operand_edge, unfilterable, with_operands
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import AnyNode, Layer
from duacompiler.ir_schemas.operators import PRODUCTS, members, operator_of
from duacompiler.ir_schemas.uses import Use, carries
from duacompiler.ir_schemas.values import is_barrier, is_float, is_switch, long_axes, varies

_SUMS = members("total", "mean")


def product(layer: Layer, constants: Constants) -> list[AnyNode]:
    """A Mul or a Div."""
    hidden = [name for name in layer.inputs if constants.hides_weights(name)]
    if not all(_is_cut_mask(name, constants) for name in hidden) and not constants.hides_weights(
        layer.outputs[0]
    ):
        ends = constants.uses.ends(layer.outputs[0])
        if any(use.op in _SUMS or _is_weight_slot(use, constants) for use in ends):
            return unfilterable(layer)
    slot = int(layer.inputs[1] in constants)
    name, other = layer.inputs[slot], layer.inputs[1 - slot]
    if name not in constants or not varies(weight := constants[name]):
        return [layer]
    summed = _summed_axes(layer, weight, constants)
    if not is_float(weight):
        return unfilterable(layer) if summed and len(long_axes(weight)) > 1 else [layer]
    spread = _spread_axes(other, weight, constants)
    if not _is_weight(layer, slot, bool(summed), bool(spread), constants):
        return [layer]
    axes = summed or tuple(axis for axis in long_axes(weight) if axis not in spread) or long_axes(weight)
    if layer.op == "Mul" or not slot:
        return with_operands(layer, {slot: axes}, constants)
    # A dropped divisor must add nothing, so the weight is its reciprocal.
    with np.errstate(divide="ignore", over="ignore"):
        edge = operand_edge(layer, slot, 1 / constants.take(name), axes, constants)
    return [edge, layer.replace(op="Mul", inputs=(other, *edge.outputs))]


def joined(layer: Layer, constants: Constants) -> list[AnyNode]:
    """A matrix that is joined with other values on its way to a product, or chosen from and then summed."""
    if constants.hides_weights(layer.outputs[0]):
        return [layer]  # The layer that multiplies by it is refused.
    slots = [slot for slot, name in enumerate(layer.inputs) if name in constants]
    ends = constants.uses.ends(layer.outputs[0]) if slots else []
    if not any(_is_weight_slot(use, constants) for use in ends):
        return [layer]
    adds = operator_of(layer).family in ("sum", "difference")
    if adds and any(_is_weighted(name, constants) for name in layer.inputs):
        return [layer]  # A bias per head, or positions, on their way into an attention.
    matrices = {slot: constants[layer.inputs[slot]] for slot in slots}
    axes = {slot: long_axes(value)[:1] for slot, value in matrices.items() if _is_matrix(value)}
    return with_operands(layer, axes, constants)


def choice(layer: Layer, constants: Constants) -> list[AnyNode]:
    """A Where that picks entries of a matrix for a sum multiplies it by zeros and ones."""
    if not any(use.op in _SUMS for use in constants.uses.ends(layer.outputs[0])):
        return joined(layer, constants)
    values = {slot: constants[layer.inputs[slot]] for slot in (1, 2) if layer.inputs[slot] in constants}
    axes = {slot: _summed_axes(layer, v, constants) for slot, v in values.items() if _is_matrix(v)}
    return with_operands(layer, axes, constants)


def makes_angles(layer: Layer, constants: Constants) -> bool:
    """Whether only sines and cosines are taken of the result, as of positions times frequencies."""
    ends = {use.op for use in constants.uses.ends(layer.outputs[0])}
    return bool(ends) and ends <= {"Sin", "Cos"}


def _is_matrix(value: Array) -> bool:
    return is_float(value) and len(long_axes(value)) > 1 and varies(value) and not is_barrier(value)


def _is_cut_mask(name: str, constants: Constants) -> bool:
    """Whether a value is a mask that a run has cut or stretched to the input's size."""
    while name not in constants:
        source = constants.uses.producers.get(name)
        if source is None or not source.inputs or not carries(Use(source, 0)):
            return False
        name = source.inputs[0]
    return is_switch(constants[name])


def _is_weighted(name: str, constants: Constants) -> bool:
    """Whether a value comes straight out of a layer with weights."""
    source = constants.uses.origin(name)
    if name in constants or source is None or source.op not in (*PRODUCTS, "Einsum", "Gather"):
        return False
    return any(operand in constants for operand in source.inputs[:2])


def _is_weight_slot(use: Use, constants: Constants) -> bool:
    return use.op in PRODUCTS and use.slot == 1 and use.node.inputs[0] not in constants


def _is_weight(layer: Layer, slot: int, summed: bool, spread: bool, constants: Constants) -> bool:
    """`summed` says that an output has several of the constant's values, and `spread` that an input has."""
    weight, other = constants[layer.inputs[slot]], layer.inputs[1 - slot]
    if is_barrier(weight) or (is_switch(weight) and not (summed and spread)):
        return False
    if len(long_axes(weight)) < 2:
        ends = constants.uses.ends(layer.outputs[0], lambda use: carries(use) or _rescales(use, constants))
        direct = constants.uses.direct(layer.outputs[0])
        moved = not any(use.op in _SUMS for use in direct)
        # A gain that a normalization follows is also read by something else than its sum.
        if ends and all(use.op in _SUMS and (summed or (moved and use.op == "ReduceSum")) for use in ends):
            return True
        return spread and constants.is_fed(other) and not makes_angles(layer, constants)
    if spread:
        return True
    if _normalizes(layer, slot, constants):
        return summed and all(use.op in _SUMS for use in constants.uses.direct(layer.outputs[0]))
    return summed or not _rotates(layer, weight, constants)


def _rescales(use: Use, constants: Constants) -> bool:
    if use.op not in ("Mul", "Div"):
        return False
    factor = use.node.inputs[1 - use.slot]
    return factor in constants and constants[factor].size == 1


def _summed_axes(layer: Layer, weight: Array, constants: Constants) -> tuple[int, ...]:
    """The axes of the weight that a sum of the layer's output runs over."""
    shape, found = constants.shape(layer.outputs[0]), set()
    ends = constants.uses.ends(
        layer.outputs[0], lambda use: use.op in ("Cast", "Identity") or _rescales(use, constants)
    )
    for use in ends:
        if use.op in _SUMS and not use.slot:
            name = "".join(use.node.inputs[1:])
            axes = constants[name].ravel().tolist() if name in constants else []
            if not axes or (shape is None and max(axes) >= 0):
                return long_axes(weight)
            found |= {weight.ndim + (axis - len(shape or ()) if axis >= 0 else axis) for axis in axes}
    return tuple(axis for axis in long_axes(weight) if axis in found)


def _spread_axes(other: str, weight: Array, constants: Constants) -> tuple[int, ...]:
    """The axes of the weight along which the other operand is only repeated."""
    source = constants.uses.producers.get(other)
    if isinstance(source, Layer) and source.op in ("Expand", "Tile"):
        other = source.inputs[0]
    if (shape := constants.shape(other)) is None:
        return ()
    sizes = ((1,) * weight.ndim + shape)[-weight.ndim :]
    # A value that is the same everywhere, such as a gate, makes no layer of a vector.
    lone = len(long_axes(weight)) < 2 and not shape
    return () if lone else tuple(axis for axis in long_axes(weight) if sizes[axis] == 1)


def _normalizes(layer: Layer, slot: int, constants: Constants) -> bool:
    """Whether the constant is the deviation or the gain of a normalization."""
    if layer.op == "Div":
        return bool(slot)
    source = constants.uses.origin(layer.inputs[1 - slot])
    if source is None or source.op not in ("Mul", "Div", "Sub"):
        return source is not None and "Normalization" in source.op
    if source.op == "Sub":
        return source.inputs[1] in constants
    factors = filter(None, map(constants.uses.origin, source.inputs))
    return any(factor.op in ("Sqrt", "Reciprocal", "Pow", "Div") for factor in factors)


def _rotates(layer: Layer, weight: Array, constants: Constants) -> bool:
    """Whether the product is one half of a rotation by position: `a·cos ± b·sin`."""
    for use in constants.uses.direct(layer.outputs[0]):
        twin = constants.uses.origin(use.node.inputs[1 - use.slot]) if use.op in ("Add", "Sub") else None
        for name in twin.inputs if twin and twin.op == "Mul" else ():
            if name in constants and constants[name].shape == weight.shape:
                return bool(np.allclose(np.hypot(weight, constants[name]), 1, atol=1e-2))
    return False
