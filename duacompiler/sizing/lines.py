"""Counts per row and per column: the least `Σ V_ji / (r_j c_i) + price · (Σ r)(Σ c)` in whole numbers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import tile_count
from duacompiler.ir_schemas.errors import TooLargeError

MAX_LINES = 2**40
_ALTERNATIONS = 3  # More change the result by under 1%.
_GAUGES = 5  # Ways to share a count between rows and columns that are tried, since rounding favors some
_HALVINGS = 24


@dataclass(frozen=True)
class Lines:
    rows: Array
    columns: Array
    variance: float

    @property
    def pairs(self) -> float:
        return float(self.rows.sum(dtype=np.float64) * self.columns.sum(dtype=np.float64))


def any_count(ideal: Array) -> Array:
    """The whole number `n` with the least `ideal²/n + n`."""
    return np.asarray(np.maximum(np.ceil(np.sqrt(0.25 + ideal**2) - 0.5), 1))


def ladder_count(ideal: Array) -> Array:
    """The nearest of 1, 2, 3, 4, 6, 8, 12, …, whose products are so few that each can have its table."""
    octave = 2 ** np.floor(np.log2(np.maximum(ideal, 1)))
    step = np.where(ideal < 1.5**0.5 * octave, 1, np.where(ideal < 3**0.5 * octave, 1.5, 2))
    return np.where(ideal < 2, any_count(ideal), octave * step)


@dataclass(frozen=True)
class Layout:
    """`variance` is what each weight adds with one copy, by input and output, summed over the `groups`.

    Inputs that are not `present` get no row. Runs of `tied` inputs get one count, which `whole` rounds.
    """

    variance: Array
    present: Array
    groups: int = 1
    tied: int = 1
    whole: Callable[[Array], Array] = any_count

    def _row_needs(self, columns: Array) -> Array:
        needs = (self.variance @ (1 / columns).astype(np.float32)).astype(np.float64)
        return np.asarray(needs.reshape(-1, self.tied).mean(axis=1).repeat(self.tied))

    def _column_needs(self, rows: Array) -> Array:
        shares = np.divide(1, rows, out=np.zeros(len(rows)), where=rows > 0)
        return np.asarray(shares.astype(np.float32) @ self.variance, np.float64)

    @cached_property
    def _present(self) -> Array:
        present = self.present.reshape(-1, self.tied).any(axis=1).repeat(self.tied)
        return np.asarray(present if present.any() else np.arange(len(present)) < self.tied)

    @cached_property
    def _shape(self) -> Lines:
        """The best proportions in real numbers, with a mean of 1 on each side."""
        columns = np.ones(self.variance.shape[1])
        for _ in range(2 * _ALTERNATIONS):
            rows = _unit_mean(np.sqrt(self._row_needs(columns))) * self._present
            columns = _unit_mean(np.sqrt(self._column_needs(rows)))
        return self.lines(rows, columns)

    @property
    def reach(self) -> float:
        """The root of variance times pairs, which real counts cannot bring any lower."""
        return math.sqrt(self._shape.variance * self._shape.pairs * self.groups)

    def lines(self, rows: Array, columns: Array) -> Lines:
        return Lines(rows, columns, float(self._column_needs(rows) @ (1 / columns)))

    def at(self, price: float, tile: tuple[int, int] | None = None) -> Lines:
        """The counts where one more pair is worth `price` in variance.

        Tiles are paid for whole, and filled.
        """
        price *= self.groups
        copies = max(1.0, math.sqrt(self._shape.variance / self._shape.pairs / price))
        if copies > MAX_LINES:
            raise TooLargeError(f"a weight would need more than {MAX_LINES:.0e} copies in a grid")
        found = [self._rounded(copies**share, price) for share in np.linspace(0, 1, _GAUGES)]
        best = min(found, key=lambda lines: lines.variance + price * lines.pairs)
        if tile:
            filled = (self._filled(*size) for size in self._tilings(best.pairs, tile))
            best = min(filled, key=lambda lines: lines.variance + price * _paid_pairs(lines, tile))
        return Lines(best.rows.astype(np.int64), best.columns.astype(np.int64), best.variance)

    def _rounded(self, mean_columns: float, price: float) -> Lines:
        columns = self.whole(self._shape.columns * mean_columns)
        for _ in range(_ALTERNATIONS):
            rows = self.whole(np.sqrt(self._row_needs(columns) / price / columns.sum())) * self._present
            columns = self.whole(np.sqrt(self._column_needs(rows) / price / rows.sum()))
        return self.lines(rows, columns)

    def _tilings(self, pairs: float, tile: tuple[int, int]) -> Iterator[tuple[int, int]]:
        """The rows and columns of some rectangles of whole tiles that hold about `pairs`."""
        height, width = tile
        down, across = -(-int(self._present.sum()) // height), -(-2 * self.variance.shape[1] // width)
        tiles = 2 * pairs / (height * width)
        widths = {
            across,
            across + 1,
            *np.rint(np.geomspace(across, max(across, tiles / down), _GAUGES)).tolist(),
        }
        for wide in sorted(widths):
            for high in {max(down, math.floor(tiles / wide)), max(down, math.ceil(tiles / wide))}:
                yield high * height, int(wide) * width // 2

    def _filled(self, most_rows: int, most_columns: int) -> Lines:
        columns = _shared_out(self._shape.columns, most_columns, np.ones(1))
        for _ in range(2):
            rows = _shared_out(np.sqrt(self._row_needs(columns)), most_rows, self._present)
            columns = _shared_out(np.sqrt(self._column_needs(rows)), most_columns, np.ones(1))
        return self.lines(rows, columns)


def _unit_mean(values: Array) -> Array:
    return np.asarray(np.maximum(values / (values.mean() or 1), 1e-9))


def _paid_pairs(lines: Lines, tile: tuple[int, int]) -> float:
    return tile_count(int(lines.rows.sum()), int(lines.columns.sum()), tile) * math.prod(tile) / 2


def _shared_out(needs: Array, total: int, present: Array) -> Array:
    """Whole counts in proportion to `needs`, at least 1 where `present`, and at most `total` in all."""
    shares = _unit_mean(needs * present)
    low, high = 0.0, 2.0 * total / len(shares)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if np.sum(any_count(shares * middle) * present) <= total else (low, middle)
    return np.asarray(any_count(shares * low) * present)
