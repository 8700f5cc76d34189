"""Tables that are looked up, in any type and by any operator."""

import numpy as np

from duacompiler.importing.constants import Constants
from duacompiler.importing.lifting import edge_for, unfilterable, with_operands
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import AnyNode, Layer
from duacompiler.ir_schemas.operators import casts_to_float, operator_of
from duacompiler.ir_schemas.uses import Use, carries
from duacompiler.ir_schemas.values import is_barrier, is_float, is_switch, long_axes, varies


def lookup(layer: Layer, constants: Constants) -> list[AnyNode]:
    name, by_input = layer.inputs[0], any(map(constants.is_fed, layer.inputs[1:]))
    if name not in constants:
        return unfilterable(layer) if by_input and constants.hides_weights(name) else [layer]
    # A slice by the input's shape cuts a mask or a table of positions to length.
    if layer.op == "Slice" and (not by_input or is_switch(constants[name])):
        return [layer]
    if not _holds_weights(layer, constants):
        return [layer]
    if is_float(constants[name]):
        return _filtered(layer, constants)
    return unfilterable(layer)  # If `converted` takes its place, nothing reads this, and it is pruned.


def converted(layer: Layer, constants: Constants) -> list[AnyNode]:
    """A Cast or DequantizeLinear of what was looked up becomes a look-up in the converted table."""
    source = constants.uses.producers.get(layer.inputs[0])
    if not isinstance(source, Layer) or not operator_of(source).entries or source.op == "Slice":
        return [layer]
    if source.inputs[0] not in constants or is_float(constants[source.inputs[0]]):
        return [layer]
    if not _holds_weights(source, constants) or not (conversion := _conversion(source, constants)):
        return [layer]
    table = constants.names(f"{source.inputs[0]}/float")
    conversion = conversion.replace(inputs=(source.inputs[0], *layer.inputs[1:]), outputs=(table,))
    constants.follow(conversion)
    return _filtered(source.replace(inputs=(table, *source.inputs[1:]), outputs=layer.outputs), constants)


def _filtered(layer: Layer, constants: Constants) -> list[AnyNode]:
    table = constants.take(layer.inputs[0])
    axis = _entry_axis(layer, table)
    if layer.op != "Gather" or axis or table.ndim != 2:
        return with_operands(layer, {0: (axis,)}, constants)
    return [edge_for(layer, layer.inputs[1], map="embedding", weight=table, unit_axes=(0,))]


def _entry_axis(layer: Layer, table: Array) -> int:
    entries = operator_of(layer).entries
    assert entries
    return int(np.asarray(layer.attributes.get(*entries))) % table.ndim


def _holds_weights(layer: Layer, constants: Constants) -> bool:
    """Whether a constant table holds weights, and not masks, labels, indices or the scales of another."""
    table = constants[layer.inputs[0]]
    if not table.size or table.dtype.kind in "bUO" or is_barrier(table):
        return False
    if table.ndim < 2:
        chooser = constants.uses.origin(layer.inputs[1])
        labels = chooser is not None and chooser.op in ("ArgMax", "ArgMin", "TopK")
        if labels or not varies(table) or is_switch(table) or _scales_a_table(layer, constants):
            return False
    if table.dtype.kind not in "iu" or (table.itemsize < 4 and len(long_axes(table)) > 1):
        return True
    return any(map(_makes_floats, constants.uses.ends(layer.outputs[0], _stays_whole)))


def _scales_a_table(layer: Layer, constants: Constants) -> bool:
    beside = [use.node.inputs[0] for use in constants.uses.direct(layer.inputs[1]) if use.op == layer.op]
    ends = {use.op for use in constants.uses.ends(layer.outputs[0])}
    tables = [constants[name] for name in beside if name in constants]
    quantized = any(table.ndim > 1 and not is_float(table) for table in tables)
    return quantized and bool(ends) and ends <= {"Mul", "Div", "Sub", "DequantizeLinear"}


def _makes_floats(use: Use) -> bool:
    if not isinstance(use.node, Layer) or use.slot:
        return False
    return use.op in ("DequantizeLinear", "CastLike") or casts_to_float(use.node)


def _stays_whole(use: Use) -> bool:
    assert isinstance(use.node, Layer)
    role = operator_of(use.node).role
    computes = role == "arithmetic" or (role == "reduction" and not use.slot)
    return not _makes_floats(use) and (computes or carries(use))


def _conversion(layer: Layer, constants: Constants) -> Layer | None:
    """The layer that alone reads a look-up and makes floats of it, as it would apply to the whole table."""
    uses = constants.uses.direct(layer.outputs[0])
    if len(uses) != 1 or not _makes_floats(uses[0]):
        return None
    step = uses[0].node
    assert isinstance(step, Layer)
    if constants.uses.is_returned(layer.outputs[0]) or step.op == "CastLike":
        return None
    if step.op == "Cast":
        return step
    if not all(name in constants for name in step.inputs[1:] if name) or step.attributes.get("block_size"):
        return None
    if not is_float(scale := constants[step.inputs[1]]):
        return None
    if scale.size == 1:
        return step
    # Scales along an axis carry over if that axis is one of the table's last, which a Gather keeps.
    table, shape = constants[layer.inputs[0]], constants.shape(layer.outputs[0])
    axis = int(np.asarray(step.attributes.get("axis", 1)))
    axis -= len(shape or ()) * (axis >= 0)
    kept = layer.op == "Gather" and _entry_axis(layer, table) - table.ndim < axis < 0
    return step.replace(attributes=step.attributes | {"axis": axis}) if kept else None
