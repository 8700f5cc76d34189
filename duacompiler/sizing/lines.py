"""Counts per row and per column: the least variance plus `price · (Σ r)(Σ c)`, in whole numbers.

Weight `(j, i)` has `r_j · c_i` copies. Rows and columns are chosen in turn, each at its best for the other.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.crossbar import tile_count
from duacompiler.ir_schemas.errors import TooLargeError

MAX_LINES = 2**40
_ALTERNATIONS = 3  # More change the result by under 1%.
_GAUGES = 5  # Ways to share a count between rows and columns that are tried
_PRICE_SPAN, _HALVINGS = 1e50, 18  # The price that fills some tiles is found within this factor, to 0.1%.
_PRICELESS = 1e200
ANY_COUNTS = np.unique(np.rint([*range(8), *np.geomspace(8, 2**20, 54)]))
# The counts of one side, for the price of one more line.
Chooser = Callable[[float], Array]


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


class _Sides(ABC):
    """What layouts share, however a weight's variance falls with its copies."""

    groups: int

    @abstractmethod
    def _chooser(self, side: int, other: Array) -> Chooser:
        """For the rows (0) or the columns (1), given the counts of the other side."""

    @abstractmethod
    def _starts(self, price: float) -> Iterable[Array]:
        """Counts of the columns to start from, since rounding favors some ways to share a count."""

    @abstractmethod
    def lines(self, rows: Array, columns: Array) -> Lines: ...

    def at(self, price: float, tile: tuple[int, int] | None = None) -> Lines:
        """The counts where one more pair is worth `price` in variance.

        Tiles are paid for whole, and filled.
        """
        price *= self.groups
        found = (self._alternated(columns, price) for columns in self._starts(price))
        best = min(found, key=lambda lines: lines.variance + price * lines.pairs)
        if tile:
            filled = (self._filled(best, price, *size) for size in self._tilings(best, tile))
            best = min(filled, key=lambda lines: lines.variance + price * _paid_pairs(lines, tile))
        return Lines(best.rows.astype(np.int64), best.columns.astype(np.int64), best.variance)

    def _alternated(self, columns: Array, price: float) -> Lines:
        for _ in range(_ALTERNATIONS):
            rows = self._chooser(0, columns)(price * columns.sum())
            columns = self._chooser(1, rows)(price * rows.sum())
        return self.lines(rows, columns)

    def _tilings(self, lines: Lines, tile: tuple[int, int]) -> Iterator[tuple[int, int]]:
        """The rows and columns of some rectangles of whole tiles that hold about as many pairs."""
        height, width = tile
        fewest = self._chooser(0, lines.columns)(math.inf).sum()
        down, across = math.ceil(fewest / height), -(-2 * len(lines.columns) // width)
        tiles = 2 * lines.pairs / (height * width)
        wider = np.rint(
            np.geomspace(across, max(across, tiles * height / np.count_nonzero(lines.rows)), _GAUGES)
        )
        for wide in sorted({across, across + 1, *wider.tolist()}):
            for high in {max(down, math.floor(tiles / wide)), max(down, math.ceil(tiles / wide))}:
                yield high * height, int(wide) * width // 2

    def _filled(self, start: Lines, price: float, most_rows: int, most_columns: int) -> Lines:
        rows = start.rows
        for _ in range(2):
            columns = _up_to(most_columns, self._chooser(1, rows), price * rows.sum())
            rows = _up_to(most_rows, self._chooser(0, columns), price * columns.sum())
        return self.lines(rows, columns)


@dataclass(frozen=True)
class Layout(_Sides):
    """For averaged copies.

    `variance` is what each weight adds with one, by input and output, over all `groups`.

    Inputs that are not `present` get no row. Runs of `tied` inputs get one count, which `whole` rounds.
    """

    variance: Array
    present: Array
    groups: int = 1
    tied: int = 1
    whole: Callable[[Array], Array] = any_count

    def _needs(self, side: int, other: Array) -> Array:
        shares = np.divide(1, other, out=np.zeros(len(other)), where=other > 0).astype(np.float32)
        if side:
            return np.asarray(shares @ self.variance, np.float64)
        return np.asarray(
            (self.variance @ shares).reshape(-1, self.tied).mean(axis=1, dtype=np.float64).repeat(self.tied)
        )

    def _chooser(self, side: int, other: Array) -> Chooser:
        needs, present = self._needs(side, other), True if side else self._present
        return lambda price: self.whole(np.sqrt(needs / price)) * present

    @cached_property
    def _present(self) -> Array:
        present = self.present.reshape(-1, self.tied).any(axis=1).repeat(self.tied)
        return np.asarray(present if present.any() else np.arange(len(present)) < self.tied)

    @cached_property
    def _shape(self) -> Lines:
        """The best proportions in real numbers, with a mean of 1 on each side."""
        columns = np.ones(self.variance.shape[1])
        for _ in range(2 * _ALTERNATIONS):
            rows = _unit_mean(np.sqrt(self._needs(0, columns))) * self._present
            columns = _unit_mean(np.sqrt(self._needs(1, rows)))
        return self.lines(rows, columns)

    @property
    def reach(self) -> float:
        """The root of variance times pairs, which real counts cannot bring any lower."""
        return math.sqrt(self._shape.variance * self._shape.pairs * self.groups)

    def lines(self, rows: Array, columns: Array) -> Lines:
        return Lines(rows, columns, float(self._needs(1, rows) @ (1 / columns)))

    def _starts(self, price: float) -> Iterable[Array]:
        copies = max(1.0, math.sqrt(self._shape.variance / self._shape.pairs / price))
        if copies > MAX_LINES:
            raise TooLargeError(f"a weight would need more than {MAX_LINES:.0e} copies in a grid")
        return (self.whole(self._shape.columns * copies**share) for share in np.linspace(0, 1, _GAUGES))


@dataclass(frozen=True)
class SteepLayout(_Sides):
    """For repaired copies. Each term is a matrix, and the share of it that a number of copies leaves.

    A side takes its counts from `counts`, which starts at 0. An input may get no row, and be made up for.
    """

    terms: Sequence[tuple[Array, Callable[[Array], Array]]]
    groups: int
    counts: Array

    def _costs(self, side: int, other: Array, own: Array) -> Array:
        """The variance of each line of one side, at each count of `own`."""
        distinct = np.unique(other)
        members, copies = (other[:, None] == distinct).astype(np.float32), np.outer(distinct, own)
        parts = (((part.T if side else part) @ members) @ decay(copies) for part, decay in self.terms)
        return np.asarray(sum(parts))

    def _chooser(self, side: int, other: Array) -> Chooser:
        counts = self.counts[side:].astype(np.float64)
        costs = self._costs(side, other, counts)
        neediest = np.arange(len(costs)) == costs[:, 0].argmax()
        return lambda price: np.maximum(
            counts[(costs + min(price, _PRICELESS) * counts).argmin(axis=1)], neediest
        )

    def lines(self, rows: Array, columns: Array) -> Lines:
        distinct, which = np.unique(rows, return_inverse=True)
        return Lines(
            rows, columns, float(self._costs(0, columns, distinct)[np.arange(len(rows)), which].sum())
        )

    def _starts(self, price: float) -> Iterable[Array]:
        ones = np.ones(self.terms[0][0].shape[1])
        copies = self._chooser(0, ones)(price * len(ones)).mean()
        return (ones * count for count in {1, *np.rint(np.geomspace(1, max(2, copies), _GAUGES)).tolist()})


def _unit_mean(values: Array) -> Array:
    return np.asarray(np.maximum(values / (values.mean() or 1), 1e-9))


def _paid_pairs(lines: Lines, tile: tuple[int, int]) -> float:
    return tile_count(int(lines.rows.sum()), int(lines.columns.sum()), tile) * math.prod(tile) / 2


def _up_to(total: int, choose: Chooser, price: float) -> Array:
    """The counts at the lowest price that keeps their sum within `total`."""
    low, high = price / _PRICE_SPAN, price * _PRICE_SPAN
    if choose(high).sum() > total:
        return choose(math.inf)
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if choose(middle).sum() <= total else (middle, high)
    return choose(high)
