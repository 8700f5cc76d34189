"""How much each filter block adds to the variance of the outputs, to first order.

With `n` copies and a drop rate `p`, a block adds `(p/q) · s² / n`, where `s` is the gradient by its filter.
"""

from dataclasses import dataclass

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.network import Edge
from duacompiler.ir_schemas.sizes import block_sizes
from duacompiler.sizing.gradients.blocks import (
    block_sums,
    block_units,
    per_weight,
)


@dataclass(frozen=True)
class Sensitivity:
    """`variance` is what each block adds with one copy, in units of ε², averaged over outputs and inputs."""

    edge: Edge
    variance: Array
    center: Array | None

    @classmethod
    def of(
        cls, edge: Edge, moments: list[Array], samples: int, span: tuple[Array, Array] | None, floor: float
    ) -> "Sensitivity":
        """From the sums of `BlockGradients.moments`. With a `span`, each unit may get an offset within it."""
        factor = _factor(edge) / np.float32(samples)
        squares, *rest = (np.nan_to_num(total, copy=False, posinf=0, neginf=0) * factor for total in moments)
        center = None
        if span is not None:
            cross, level = rest
            offsets = _best_offsets(edge, cross, level, span)
            by_block = offsets[block_units(edge)]
            centered = np.maximum(squares - by_block * (2 * cross - by_block * level), 1e-5 * squares)
            if np.sqrt(centered).sum() < 0.99 * np.sqrt(squares).sum():
                squares, center = centered, offsets
        return cls(edge, _floored(edge, np.ascontiguousarray(squares), floor), center)

    @property
    def sizes(self) -> Array:
        return block_sizes(self.edge).reshape(self.variance.shape)

    @property
    def present(self) -> Array:
        """Which blocks have a weight that is not zero."""
        return block_sums(self.edge, self.edge.weight != 0) > 0

    def ideal_factors(self) -> Array:
        """What turns squared gradients into variances, under counts in the ideal proportions."""
        copies = self.ideal_copies()
        return np.asarray(np.divide(_factor(self.edge), copies, out=np.zeros_like(copies), where=copies > 0))

    def ideal_copies(self) -> Array:
        """Counts in proportion to these give the least variance for their edges."""
        return np.asarray(np.sqrt(self.variance / self.sizes.astype(np.float32)))


def block_mass(edge: Edge) -> Array:
    return block_sums(edge, np.square(edge.weight, dtype=np.float32))


def _factor(edge: Edge) -> Array:
    """What turns a squared gradient into the variance of one copy."""
    return np.asarray(
        edge.filter_blocks.law.odds.astype(np.float32)
        * (block_mass(edge) if per_weight(edge) else np.float32(1))
    )


def _best_offsets(edge: Edge, cross: Array, level: Array, span: tuple[Array, Array]) -> Array:
    units, shape = block_units(edge), edge.filter_blocks.shape
    axes = tuple(axis for axis, size in enumerate(units.shape) if size == 1)
    above, below = (
        np.bincount(units.ravel(), np.broadcast_to(moment, shape).sum(axis=axes).ravel(), edge.units_in)
        for moment in (cross, level)
    )
    best = np.divide(above, below, out=np.zeros_like(above), where=below > 0)
    # Where a shift has no effect to first order, the best one is huge, and does harm at second.
    return np.asarray(np.clip(best, *span), np.float32)


def _floored(edge: Edge, variance: Array, share: float) -> Array:
    """Adds a share of the usual variance, since a unit that the examples never switch on may be on later."""
    mass = block_mass(edge)

    def density(axes: tuple[int, ...] | None) -> Array:
        total = mass.sum(axis=axes, keepdims=True)
        return np.asarray(variance.sum(axis=axes, keepdims=True) / np.where(total > 0, total, 1))

    floor = 1.0 if edge.map == "embedding" else share  # Most tokens are in no example.
    if not per_weight(edge):
        return np.asarray(variance + floor * density(None) * mass)
    others = tuple(axis for axis in range(mass.ndim) if axis not in edge.unit_axes)
    usual = floor * density(edge.unit_axes) + share * (density(others) + floor * density(None))
    return np.asarray(variance + usual * mass)
