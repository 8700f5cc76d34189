"""How an edge's weights fall into blocks: one by one, by input unit, or by a partition of the user's."""

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge


def per_weight(edge: Edge) -> bool:
    filters = edge.filter_blocks
    return not filters.by_unit and filters.index is None and filters.shape == edge.weight.shape


def is_custom(edge: Edge) -> bool:
    """Whether the blocks are neither single weights nor input units."""
    return not (edge.filter_blocks.by_unit or per_weight(edge))


def block_units(edge: Edge) -> Array:
    """The input unit of each block, shaped to broadcast against the blocks."""
    return edge.input_units() if edge.filter_blocks.index is None else np.arange(edge.units_in)


def block_sums(edge: Edge, values: Array) -> Array:
    """Sums of values [..., *weight] over each block."""
    if per_weight(edge):
        return values
    lead = values.shape[: values.ndim - edge.weight.ndim]
    if is_custom(edge):
        filters = edge.filter_blocks
        blocks = np.broadcast_to(
            filters.spread(np.arange(filters.blocks).reshape(filters.shape)), edge.weight.shape
        )
        sums = [np.bincount(blocks.ravel(), row, filters.blocks) for row in values.reshape(-1, blocks.size)]
        return np.array(sums, np.result_type(values, np.float32)).reshape(*lead, *filters.shape)
    if edge.filter_blocks.index is not None:  # The channels of a grouped convolution
        grouped = values.reshape(*lead, edge.groups, -1, edge.weight.shape[1], edge.weight[0, 0].size)
        return np.asarray(grouped.sum(axis=(-3, -1)).reshape(*lead, -1))
    axes = tuple(len(lead) + axis for axis in range(edge.weight.ndim) if axis not in edge.unit_axes)
    return np.asarray(values.sum(axis=axes, keepdims=True))
