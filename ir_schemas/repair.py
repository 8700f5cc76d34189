"""Repair: a tested chip is programmed around its faults.

A weight's working copies share it. Its faults may still confine it to an interval, and then the other
weights of its output make up for that. With `H` the covariance of the layer's inputs, each output solves

    minimize (w′ − w)ᵀ H (w′ − w)   with   low ≤ w′ ≤ high
"""

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from duacompiler.ir_schemas.base import Array, Record
from duacompiler.ir_schemas.crossbar import ON, WORKS, Chip, Crossbar, check_center, offset_bias
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.redundancy import Max, check_lines

if TYPE_CHECKING:
    from duacompiler.ir_schemas.filters import FilterBlocks
    from duacompiler.ir_schemas.network import Edge

RELAXATION = 1.7  # Steps of this length need about half as many as steps of 1. From 2 on they diverge.
# A line's largest weight often lies halfway between two levels, where each runtime's last bit would decide.
# So this share of a level is added before rounding.
TIE_BREAK = 2**-8


class Compensation(Record):
    """`steps` of ADMM, in which each input is scaled by its `spread`, so that `H` has a unit diagonal.

    A step applies `ρ (H + ρ)⁻¹ = diag(keep) − directions · directionsᵀ`. Each array is by group and input.
    """

    spread: Array
    keep: Array
    directions: Array
    steps: PositiveInt

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.spread.shape == self.keep.shape == self.directions.shape[:-1] or np.any(self.spread <= 0):
            raise ValueError("a compensation needs a positive spread, and its directions, for each input")
        return self

    def solve(self, low: Array, high: Array) -> Array:
        """The changes of the weights, each within its limits, by group, input and output."""
        spread, directions = self.spread[..., None].astype(np.float64), self.directions.astype(np.float64)
        low, high, state = low * spread, high * spread, np.zeros(low.shape)
        for _ in range(self.steps):
            allowed = np.clip(state, low, high)
            mirrored = 2 * allowed - state
            calm = self.keep[..., None] * mirrored - directions @ (directions.swapaxes(1, 2) @ mirrored)
            state += RELAXATION * (calm - allowed)
        return np.asarray(np.clip(state, low, high) / spread)


def _check_compensation(edge: "Edge", compensation: Compensation | None) -> None:
    if compensation and compensation.spread.shape != Matrices.of(edge).shape[:2]:
        raise ValueError("a compensation must have the inputs of its layer")


def _changes(compensation: Compensation | None, low: Array, high: Array) -> Array:
    return compensation.solve(low, high) if compensation else np.clip(0, low, high)


class Repaired(Max):
    """Copies that drop, of which those that work share any value. In a grid they lie in `rows` and `columns`.

    The copies read their inputs less `center`, which is by group and input.
    """

    shareable = False
    repairs = True

    kind: Literal["repaired"] = "repaired"  # type: ignore[assignment]
    compensation: Compensation | None = None
    center: Array | None = None
    rows: Array | None = None
    columns: Array | None = None

    def check(self, filters: "FilterBlocks") -> None:
        if not (filters.law.independent and filters.law.only_drops):
            raise ValueError("a repair needs copies that drop independently, or the cells of a crossbar")

    def check_edge(self, edge: "Edge") -> None:
        _, inputs, outputs = Matrices.of(edge).shape
        lines = self.rows, self.columns
        check_lines(
            edge,
            *(np.ones(n, int) if at is None else at for at, n in zip(lines, (inputs, outputs), strict=True)),
        )
        check_center(edge, self.center)
        _check_compensation(edge, self.compensation)

    @property
    def reliable_parts(self) -> tuple[str, ...]:
        return ("each chip's test", *["centering offsets"] * (self.center is not None))

    def weights(self, edge: "Edge", merged: Array) -> Array:
        view = Matrices.of(edge)
        weights, alive = view.view(edge.weight).astype(np.float64), view.view(merged) > 0
        limits = (np.where(alive, free, -weights) for free in (-np.inf, np.inf))
        return view.back((weights + _changes(self.compensation, *limits)) * alive)

    def bias(self, edge: "Edge", weights: Array) -> Array | None:
        return offset_bias(edge, self.center, weights)

    def describe(self) -> str:
        return super().describe().replace("max merge", "repaired")


class RepairedCrossbar(Crossbar):
    """Working cells offset those that are stuck on, and share what is left of the weight.

    There is no gain.
    """

    has_mean_mode = False
    repairs = True

    kind: Literal["repaired crossbar"] = "repaired crossbar"  # type: ignore[assignment]
    compensation: Compensation | None = None

    def check_edge(self, edge: "Edge") -> None:
        super().check_edge(edge)
        _check_compensation(edge, self.compensation)

    @property
    def reliable_parts(self) -> tuple[str, ...]:
        return (
            "row and column scales",
            "each chip's test",
            *["centering offsets"] * (self.center is not None),
        )

    def chip(self, edge: "Edge", states: Array) -> Chip:
        on, working = self.by_weight(states == ON), self.by_weight(states == WORKS)
        weights, stuck = Matrices.of(edge).view(edge.weight), on[:, 0] - on[:, 1]
        low, high = ((stuck + reach) * self.unit - weights for reach in (-working[:, 1], working[:, 0]))
        return self.chip_with(weights + _changes(self.compensation, low, high), states)

    def chip_with(self, weights: Array, states: Array) -> Chip:
        """The cells that give these weights, by group, input and output, which the faults must allow."""
        on = self.by_weight(states == ON)
        nudge = TIE_BREAK / (self.levels - 1) if self.levels else 0
        needed = self.rounded(weights / self.unit - (on[:, 0] - on[:, 1]) + nudge)
        totals = np.stack([np.maximum(needed, 0), np.maximum(-needed, 0)], axis=1)
        return Chip(self.spread(totals, states == WORKS), states, 1.0)
