"""How much each filter block adds to the variance of the outputs, to first order.

With `n` copies, a block adds `odds · s² / n`, where `s` is the gradient by its filter, and `odds` is the
variance of one rescaled copy: `p/q` for a drop rate `p`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.blocks import block_sums, block_units, per_weight
from duacompiler.ir_schemas.network import Edge, Model
from duacompiler.ir_schemas.sizes import block_sizes
from duacompiler.ir_schemas.traversal import droppable_edges

_LEAST_LEFT = 1e-5  # The share of a variance that centering is taken to leave, since the rest is rounding
_WORTH_CENTERING = (
    0.99  # Offsets must be reliable, so a layer gets them only if its edges fall to this share.
)


@dataclass(frozen=True)
class Sensitivity:
    """`variance` is what each block adds with one copy, in units of ε², averaged over outputs and inputs.

    `by_weight` is the mean squared gradient by each weight itself, in the same units and with the same
    centering and floor. It is there on request, for layers with a block per weight.
    """

    edge: Edge
    variance: Array
    center: Array | None
    by_weight: Array | None = None

    @classmethod
    def of(
        cls,
        edge: Edge,
        moments: list[Array],
        samples: int,
        span: tuple[Array, Array] | None,
        floor: float,
        by_weight: bool = False,
    ) -> "Sensitivity":
        """From the sums of `BlockGradients.moments`. With a `span`, each unit may get an offset within it."""
        factor = _factor(edge) / np.float32(samples)
        squares, *rest = (np.nan_to_num(total, copy=False, posinf=0, neginf=0) * factor for total in moments)
        center = None
        if span is not None:
            cross, level = rest
            offsets = _best_offsets(edge, cross, level, span)
            centered = _centered([squares, cross, level], offsets[block_units(edge)])
            if np.sqrt(centered).sum() < _WORTH_CENTERING * np.sqrt(squares).sum():
                squares, center = centered, offsets
        variance = _floored(edge, np.ascontiguousarray(squares), block_mass(edge), floor)
        if not (by_weight and per_weight(edge)):
            return cls(edge, variance, center)
        squares = moments[0] if center is None else _centered(moments, center[block_units(edge)])
        return cls(
            edge,
            variance,
            center,
            _floored(edge, squares / np.float32(samples), np.ones_like(variance), floor),
        )

    def scaled(self, factor: float) -> "Sensitivity":
        by_weight = None if self.by_weight is None else self.by_weight * np.float32(factor)
        return Sensitivity(self.edge, self.variance * np.float32(factor), self.center, by_weight)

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
        return ideal_copies(self.variance, self.sizes)


def ideal_copies(variance: Array, sizes: Array) -> Array:
    """Counts in proportion to these give the least variance for their edges."""
    return np.asarray(np.sqrt(variance / np.maximum(sizes, 1).astype(np.float32)))


def layer_variances(sensitivities: Sequence[Sensitivity], model: Model) -> dict[str, float]:
    """Each layer's first-order variance."""
    copies = {edge.name: edge.filter_blocks.copies for edge in droppable_edges(model)}
    return {
        s.edge.name: float(np.sum(s.variance / np.maximum(copies[s.edge.name].dense(s.variance.shape), 1)))
        for s in sensitivities
    }


def _centered(moments: list[Array], offsets: Array) -> Array:
    """`Σ (A − μ·S)²`, from Σ A², Σ A·S and Σ S²."""
    squares, cross, level = moments
    return np.asarray(np.maximum(squares - offsets * (2 * cross - offsets * level), _LEAST_LEFT * squares))


def block_mass(edge: Edge) -> Array:
    return block_sums(edge, np.square(edge.weight, dtype=np.float32))


def _factor(edge: Edge) -> Array:
    """What turns a squared gradient into the variance of one copy."""
    odds = np.asarray(edge.filter_blocks.law.odds, np.float32)
    return np.asarray(odds * (block_mass(edge) if per_weight(edge) else np.float32(1)))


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


def _floored(edge: Edge, variance: Array, mass: Array, share: float) -> Array:
    """Adds a share of the usual variance, since a unit that the examples never switch on may be on later."""

    def density(axes: tuple[int, ...] | None) -> Array:
        total = mass.sum(axis=axes, keepdims=True)
        return np.asarray(variance.sum(axis=axes, keepdims=True) / np.where(total > 0, total, 1))

    floor = 1.0 if edge.map == "embedding" else share  # Most tokens are in no example.
    if not per_weight(edge):
        return np.asarray(variance + floor * density(None) * mass)
    others = tuple(axis for axis in range(mass.ndim) if axis not in edge.unit_axes)
    usual = floor * density(edge.unit_axes) + share * (density(others) + floor * density(None))
    return np.asarray(variance + usual * mass)
