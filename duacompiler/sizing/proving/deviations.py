"""A bound on the error that the filters of one edge add.

Row `i` of an edge adds an error of at most `Σ_β c_iβ |m_β − 1|`, where `m_β` is block β's multiplier and
`c_iβ = Σ_{j∈β} |w_ij| u_j`, with `u_j` a bound on input `j`. That sum depends on the filters alone, and by
McDiarmid's inequality it is, with probability `1 − δ_i`, at most

    D_i = Σ_β c_iβ √(p/(q n_β)) + √(½ ln(1/δ_i) Σ_β c_iβ² / (q² n_β))
"""

import math

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.blocks import per_weight
from duacompiler.ir_schemas.network import Edge
from duacompiler.sizing.proving.intervals import Bound, per_unit


def _by_row(edge: Edge, values: Array) -> Array:
    """Values in the weight's shape, as [output unit, input unit of its group, tap]."""
    if edge.map == "operand":
        return values.reshape(-1, 1, 1)
    if edge.is_matrix:
        return (values if edge.transposed else values.T)[..., None]
    if edge.map == "conv":
        return values.reshape(*values.shape[:2], -1)
    grouped = values.reshape(edge.groups, -1, values.shape[1], values[0, 0].size)
    return grouped.swapaxes(1, 2).reshape(edge.units_out, -1, grouped.shape[-1])


def rows(edge: Edge) -> int:
    """How many errors an edge adds. An operand hands on its weights, so each is a row with an input of 1."""
    return edge.weight.size if edge.map == "operand" else edge.units_out


def _over_places(edge: Edge, values: Array, combine: np.ufunc) -> Array:
    """One value for each input unit, over all the places where it is read."""
    units = np.moveaxis(values, -1 if edge.is_matrix else 1, 0)
    return np.asarray(combine.reduce(units.reshape(len(units), -1), axis=1))


def middle(edge: Edge, x: Bound) -> Array:
    """The offset of each input unit that leaves the least of it."""
    return np.asarray((_over_places(edge, x.low, np.minimum) + _over_places(edge, x.high, np.maximum)) / 2)


def exposure(edge: Edge, x: Bound) -> Array:
    """`|w| · u` for every weight."""
    if edge.map == "operand":
        return np.abs(edge.weight).astype(np.float64)
    center = 0 if edge.center is None else per_unit(edge, edge.center.astype(np.float64))
    reach = _over_places(edge, np.maximum(x.high - center, center - x.low) + x.error, np.maximum)
    return np.asarray(np.abs(edge.weight) * reach[edge.input_units()])


def deviation(edge: Edge, x: Bound, risk: float) -> Array:
    """`D_i` for each row, each wrong with probability at most `risk`."""
    filters = edge.filter_blocks
    copies = filters.spread(filters.copies.dense(filters.shape)).astype(np.float64)
    c, n = _by_row(edge, exposure(edge, x)), _by_row(edge, np.broadcast_to(copies, edge.weight.shape))
    if not per_weight(edge):  # The taps of a kernel share their filter.
        c, n = c.sum(axis=2, keepdims=True), n[..., :1]
    with np.errstate(divide="ignore", invalid="ignore"):
        spread, keep = np.where(c > 0, c / np.sqrt(n), 0), float(filters.law.mean)
    mean = spread.sum(axis=(1, 2)) * math.sqrt(filters.law.odds)
    return np.asarray(mean + np.sqrt(math.log(1 / risk) / 2 * np.sum(spread**2, axis=(1, 2))) / keep)
