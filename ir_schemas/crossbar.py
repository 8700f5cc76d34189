"""Crossbars: rectangles of cells that stick or are noisy, where a weight is the difference of two cells."""

import math
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.faults import FaultModel, moved_rate, require_rate
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.redundancy import Read, Redundancy, Stream, check_lines, line_histogram
from duacompiler.ir_schemas.wording import span

if TYPE_CHECKING:
    from duacompiler.ir_schemas.filters import FilterBlocks
    from duacompiler.ir_schemas.network import Edge

NOISE = "/noise"
AT_ZERO, WORKS, ON = -1, 0, 1  # The states of a cell, as a fault map holds them


class Cells(FaultModel):
    """A cell is stuck at zero, or stuck on, at rates anywhere in these intervals, or else it works.

    A working cell holds its programmed value times `1 + noise·z`. Draws are at the intervals' high ends.
    """

    kind: Literal["cells"] = "cells"
    at_zero: tuple[float, float] = (0.0, 0.0)
    on: tuple[float, float] = (0.0, 0.0)
    noise: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        require_rate(np.array([*self.at_zero, *self.on]), "a share of stuck cells")
        if self.at_zero[0] > self.at_zero[1] or self.on[0] > self.on[1]:
            raise ValueError("an interval's low end must not be above its high end")
        if self.rate >= 1:
            raise ValueError("a cell is stuck one way at most, so the two shares must sum to less than 1")
        return self

    def outcomes(self) -> tuple[Array, Array]:
        """A cell's filter is its state."""
        return np.array([AT_ZERO, WORKS, ON], np.float64), np.array(
            [self.at_zero[1], 1 - self.rate, self.on[1]]
        )

    def scenarios(self) -> tuple[FaultModel, ...]:
        corners = product(*(sorted({*ends}, reverse=True) for ends in (self.on, self.at_zero)))
        found = tuple(Cells(at_zero=(zero, zero), on=(on, on), noise=self.noise) for on, zero in corners)
        return found if len(found) > 1 else (self,)

    @property
    def rate(self) -> float:
        return self.at_zero[1] + self.on[1]

    @property
    def mean(self) -> Array:
        """What is left, on average, of the difference that a pair was programmed to."""
        return np.array(1 - self.rate)

    @property
    def variance(self) -> Array:
        return self.cell_variance(np.array(1.0)) + self.cell_variance(np.array(0.0))

    @property
    def reliable(self) -> bool:
        return False  # Its levels still round the weights.

    def cell_variance(self, value: Array) -> Array:
        """Of what a cell really holds, when it is programmed to `value`."""
        works, on = 1 - self.rate, self.on[1]
        return np.asarray(works * (1 + self.noise**2) * value**2 + on - (works * value + on) ** 2)

    @property
    def calmest(self) -> float:
        """The value at which a cell varies least.

        The two cells of a pair are best set on either side of it.
        """
        return self.on[1] / ((self.rate + self.noise**2) or 1)

    def shifted(self, shift: float) -> FaultModel:
        """Both kinds of stuck cell grow more or less common, in proportion."""
        total = float(moved_rate(self.rate, shift))
        on = total * self.on[1] / (self.rate or 1)
        zero, on = (0.0 if share < 1e-7 else share for share in (total - on, on))
        return Cells(at_zero=(zero, zero), on=(on, on), noise=self.noise)

    def describe(self) -> str:
        return f"cells stuck at zero {span(self.at_zero)}, stuck on {span(self.on)}, noise {self.noise:g}"


@dataclass(frozen=True)
class Chip:
    """One layer of one chip.

    `cells` are the values to program, and `states` their faults: [groups, 2, R, C].
    """

    cells: Array
    states: Array
    gain: float


class Crossbar(Redundancy):
    """Input `j` has `rows[j]` rows and output `i` has `columns[i]` columns of pairs of cells.

    In group `g` a pair spans the weights within ± `row_range[g, j] · column_range[g, i]`, and larger ones are
    clipped. Both its cells start at `rest` less half its value, or as near as they can. Each chip has a gain
    of 1 over its share of working cells. The rows read their inputs less `center`; see `Matrices` for those.
    """

    shareable = False

    kind: Literal["crossbar"] = "crossbar"
    rows: Array
    columns: Array
    row_range: Array
    column_range: Array
    center: Array | None = None
    rest: float = Field(default=0.0, ge=0, le=1)
    levels: int | None = Field(default=None, ge=2)
    tile: tuple[PositiveInt, PositiveInt] | None = None

    def check_edge(self, edge: "Edge") -> None:
        check_lines(edge, self.rows, self.columns)
        groups, inputs, outputs = Matrices.of(edge).shape
        ranges = (self.row_range, (groups, inputs)), (self.column_range, (groups, outputs))
        if not all(r.shape == shape and np.all((r > 0) & (r < np.inf)) for r, shape in ranges):
            raise ValueError("a crossbar needs a positive range for each input and output of each group")
        check_center(edge, self.center)

    @property
    def reliable_parts(self) -> tuple[str, ...]:
        return (
            "row and column scales",
            "a measured gain per layer",
            *["centering offsets"] * (self.center is not None),
        )

    def histogram(self, edge: "Edge") -> dict[int, int]:
        return line_histogram(edge, self.rows, self.columns)

    def filter_count(self, edge: "Edge") -> int:
        return math.prod(self.cell_shape)

    def streams(self, edge: "Edge") -> dict[str, Stream]:
        """The noise of a weight's cells sums to one normal number."""
        return {NOISE: Stream(edge.weight.size * (self.noise(edge) > 0), None)}

    def noise(self, edge: "Edge") -> float:
        law = edge.filter_blocks.law
        return law.noise if isinstance(law, Cells) else 0.0

    @property
    def cell_shape(self) -> tuple[int, int, int, int]:
        return len(self.row_range), 2, sum(self.rows.tolist()), sum(self.columns.tolist())

    @property
    def tiles(self) -> int | None:
        groups, _, rows, columns = self.cell_shape
        return self.tile and groups * tile_count(rows, columns, self.tile)

    @property
    def pairs(self) -> Array:
        """By input and output."""
        return np.outer(self.rows.astype(np.float64), self.columns)

    @property
    def most_pairs(self) -> int:
        return int(self.rows.max()) * int(self.columns.max())

    @property
    def unit(self) -> Array:
        """The weight that one cell adds at its largest value, by group, input and output."""
        by_row, by_column = self.row_range / np.maximum(self.rows, 1), self.column_range / self.columns
        return np.asarray(by_row[:, :, None] * by_column[:, None])

    def totals(self, edge: "Edge") -> Array:
        """The sum that a weight's cells are programmed to, on each side: [groups, 2, inputs, outputs]."""
        pairs = self.pairs
        wanted = np.clip(Matrices.of(edge).view(edge.weight) / self.unit, -pairs, pairs)
        size = self.rounded(np.abs(wanted))
        share = size / np.maximum(pairs, 1)
        # Each cell of the lesser side has the same level, so that a draw need not tell them apart.
        lesser = pairs * self.rounded(np.clip(self.rest - share / 2, 0, 1 - share), np.floor)
        return np.stack([lesser + size * (wanted > 0), lesser + size * (wanted < 0)], axis=1)

    def rounded(self, values: Array, how: np.ufunc = np.rint) -> Array:
        return (
            values if self.levels is None else np.asarray(how(values * (self.levels - 1)) / (self.levels - 1))
        )

    def lines(self) -> tuple[Array, Array]:
        """The input of each row, and the output of each column."""
        rows, columns = (np.repeat(np.arange(len(counts)), counts) for counts in (self.rows, self.columns))
        return rows, columns

    def by_weight(self, cells: Array) -> Array:
        """Sums of [..., R, C] over the cells of each weight."""
        for axis, counts in ((-2, self.rows), (-1, self.columns)):
            ends = np.cumsum(counts)
            sums = np.insert(np.cumsum(cells, axis=axis, dtype=np.float64), 0, 0, axis=axis)
            cells = sums.take(ends, axis=axis) - sums.take(ends - counts, axis=axis)
        return cells

    def by_cell(self, values: Array) -> Array:
        return np.asarray(values.repeat(self.rows, axis=-2).repeat(self.columns, axis=-1))

    def spread(self, totals: Array, usable: Array) -> Array:
        """Each total, shared out over the `usable` cells of its weight. The first get the odd levels."""
        counts = np.maximum(self.by_weight(usable), 1)
        if self.levels is None:
            return np.asarray(np.clip(self.by_cell(totals / counts), 0, 1) * usable)
        whole, odd = np.divmod(np.rint(totals * (self.levels - 1)), counts)
        steps = self.by_cell(whole) + (self._turns(usable) < self.by_cell(odd))
        return np.asarray(np.minimum(steps / (self.levels - 1), 1) * usable)

    def _turns(self, flags: Array) -> Array:
        """How many flagged cells of its weight come before each cell, row by row."""
        rows, columns = self.lines()
        first_row, first_column = (np.cumsum(n) - n for n in (self.rows, self.columns))
        before = np.cumsum(flags, axis=-1, dtype=np.int32) - flags
        in_row = before - before[..., first_column[columns]]
        last = (first_column + self.columns - 1)[columns]
        whole_row = in_row[..., last] + flags[..., last]
        above = np.cumsum(whole_row, axis=-2, dtype=np.int32) - whole_row
        return np.asarray(above - above[..., first_row[rows], :] + in_row)

    def chip(self, edge: "Edge", states: Array) -> Chip:
        """Without a repair, every chip gets the same cells."""
        cells = self.spread(self.totals(edge), np.ones(self.cell_shape, bool))
        return Chip(cells, states, states.size / max(1, int(np.count_nonzero(states == WORKS))))

    def merge(self, edge: "Edge", counts: Array, read: Read) -> Array:
        """The weights of one chip, cell by cell."""
        states = read("", self.filter_count(edge), WORKS)
        chip = self.chip(edge, np.broadcast_to(states, self.filter_count(edge)).reshape(self.cell_shape))
        working = chip.cells * (chip.states == WORKS)
        held = self.by_weight(working + (chip.states == ON))
        weights = held[:, 0] - held[:, 1]
        if noise := self.noise(edge):
            z = np.broadcast_to(read(NOISE, weights.size, 0), weights.size).reshape(weights.shape)
            weights += noise * z * np.sqrt(np.maximum(self.by_weight(working**2).sum(axis=1), 0))
        return Matrices.of(edge).back(weights * self.unit * chip.gain)

    def weights(self, edge: "Edge", merged: Array) -> Array:
        return merged

    def bias(self, edge: "Edge", weights: Array) -> Array | None:
        return offset_bias(edge, self.center, weights)

    def expected(self, filters: "FilterBlocks") -> Array:
        return np.ones(())

    def variance(self, filters: "FilterBlocks") -> Array:
        """For a weight that fills its range."""
        return np.asarray(filters.law.odds / np.maximum(self.pairs, 1))

    def describe(self) -> str:
        groups, _, rows, columns = self.cell_shape
        many, levels = f"{groups:,} of " * (groups > 1), f", {self.levels} levels" * bool(self.levels)
        return f"{self.kind} of {many}{rows:,} rows by {columns:,} columns of pairs{levels}"


def tile_count(rows: int, columns: int, tile: tuple[int, int]) -> int:
    """A pair takes two neighboring columns of cells."""
    return -(-rows // tile[0]) * -(-2 * columns // tile[1])


def can_center(edge: "Edge") -> bool:
    """Whether an offset on the inputs of the edge's matrices comes back as a plain bias."""
    return edge.is_matrix or edge.map == "conv"


def check_center(edge: "Edge", center: Array | None) -> None:
    fits = center is None or (can_center(edge) and center.shape == Matrices.of(edge).shape[:2])
    if edge.center is not None or not fits:
        raise ValueError("such a layer holds its own offsets, one for each input of a matrix or convolution")


def offset_bias(edge: "Edge", center: Array | None, weights: Array) -> Array | None:
    """The bias with which `x·W′` gives `(x − center)·W′ + center·W` and the edge's own bias."""
    if center is None:
        return edge.bias
    lost = Matrices.of(edge).view(edge.weight.astype(np.float64) - weights)
    return np.asarray(np.einsum("gi,gio->go", center, lost).ravel() + (0 if edge.bias is None else edge.bias))
