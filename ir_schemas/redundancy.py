"""Redundancies: how the copies of a block are laid out and merged, what that costs, and what it means."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from duacompiler.ir_schemas.base import Array, Record
from duacompiler.ir_schemas.faults import FaultModel, Independent, moved_rate, require_rate
from duacompiler.ir_schemas.matrices import Matrices
from duacompiler.ir_schemas.wording import span

if TYPE_CHECKING:
    from duacompiler.ir_schemas.filters import FilterBlocks
    from duacompiler.ir_schemas.network import Edge

ON_INPUTS = "/inputs"
LEAST_SHARE = 1e-12  # Keeps the gain of a layer that lost every copy finite.
# The next filters of an edge's stream with this suffix: how many, and the mean that stands in for them.
Read = Callable[[str, int, float], Array]


class Copies(Record):
    """Parallel copies per block. Block `i` has `ladder[rungs[i]]`, or all have `ladder[0]`.

    The ladder holds Python integers, since proved counts pass 2^64, and a rung takes one byte.
    """

    ladder: tuple[NonNegativeInt, ...] = (1,)
    rungs: Array | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rungs is None:
            if len(self.ladder) != 1:
                raise ValueError("several counts need a rung for each block")
        elif self.rungs.dtype != np.uint8 or self.rungs.max(initial=0) >= len(self.ladder):
            raise ValueError("rungs must be bytes that index the ladder")
        return self

    @classmethod
    def of(cls, counts: int | Array) -> "Copies":
        """One count for all blocks, or an array of at most 256 different counts."""
        if isinstance(counts, int):
            return cls(ladder=(counts,))
        ladder, rungs = np.unique(counts, return_inverse=True)
        if len(ladder) > 256:
            raise ValueError("the blocks of a layer may have at most 256 different counts")
        return cls(ladder=tuple(map(int, ladder)), rungs=rungs.astype(np.uint8).reshape(counts.shape))

    def dense(self, shape: tuple[int, ...]) -> Array:
        """The count of every block: int64, or float64 where that would overflow."""
        ladder = np.array(self.ladder, np.int64 if max(self.ladder) < 2**63 else np.float64)
        return np.broadcast_to(ladder[0] if self.rungs is None else ladder[self.rungs], shape)

    def histogram(self, shape: tuple[int, ...]) -> dict[int, int]:
        """How many places of an array of `shape`, over which the rungs broadcast, have each count."""
        if self.rungs is None:
            return {self.ladder[0]: math.prod(shape)}
        repeats = math.prod(shape) // self.rungs.size
        used = np.bincount(self.rungs.ravel(), minlength=len(self.ladder))
        return {count: int(n) * repeats for count, n in zip(self.ladder, used, strict=True) if n}


@dataclass(frozen=True)
class Stream:
    """Random numbers that an edge needs beside its copies' filters, and the edges that they can drop.

    Without a `law` they are standard normal.
    """

    size: int
    law: FaultModel | None
    edges: int = 0


class Redundancy(Record):
    """A block's weights are multiplied by `scale` and by what the filters of its `copies` merge to."""

    has_mean_mode: ClassVar[bool] = True
    repairs: ClassVar[bool] = False  # Whether each chip is programmed around its own faults
    shareable: ClassVar[bool] = True  # Whether several edges can read one draw

    copies: Copies = Copies()
    scale: float | Array = 1.0

    def check(self, filters: "FilterBlocks") -> None:
        """Raises ValueError unless this redundancy suits the blocks and their fault model."""

    def check_edge(self, edge: "Edge") -> None:
        """Raises ValueError unless this redundancy suits the edge."""

    @property
    def plain(self) -> bool:
        """Whether each block is just one filter, as before any construction."""
        return False

    @property
    def reliable_parts(self) -> tuple[str, ...]:
        """What this redundancy adds that must not fail."""
        return ()

    @property
    def tiles(self) -> int | None:
        return None

    def histogram(self, edge: "Edge") -> dict[int, int]:
        """How many of the edge's weights have each number of copies."""
        rungs = self.copies.rungs
        by_weight = (
            self.copies if rungs is None else self.copies.replace(rungs=edge.filter_blocks.spread(rungs))
        )
        return by_weight.histogram(edge.grid)

    def filter_count(self, edge: "Edge") -> int:
        """The filters on the copies of one unmasked instance of the edge."""
        return sum(
            count * blocks for count, blocks in self.copies.histogram(edge.filter_blocks.shape).items()
        )

    def streams(self, edge: "Edge") -> dict[str, Stream]:
        """By the suffix of their identity."""
        return {}

    @abstractmethod
    def merge(self, edge: "Edge", counts: Array, read: Read) -> Array:
        """The NumPy meaning: one draw, copy by copy, for a flat array of `counts` by block."""

    def weights(self, edge: "Edge", merged: Array) -> Array:
        """The weights that the edge has in the draw `merged`."""
        return np.asarray(edge.weight.astype(np.float64) * edge.filter_blocks.spread(merged * self.scale))

    def bias(self, edge: "Edge", weights: Array) -> Array | None:
        """The bias that goes with those weights."""
        return edge.bias

    @abstractmethod
    def expected(self, filters: "FilterBlocks") -> Array:
        """The mean of what each block's filters merge to. Times `scale`, less 1, that is the bias."""

    @abstractmethod
    def variance(self, filters: "FilterBlocks") -> Array:
        """The variance of what each block's filters merge to, over its squared mean."""

    def loss_bound(self, filters: "FilterBlocks") -> float:
        """A bound on the chance that a draw's weights differ from the source's at all."""
        return 1.0

    def copy_value(self, values: Array, copies: Array) -> Array:
        """The weight of one copy, given the scaled weights and their counts."""
        return np.asarray(values / np.maximum(copies, 1))

    def shifted(self, shift: float) -> Self:
        """The same on hardware whose drop rates are higher by `shift`."""
        return self

    def describe(self) -> str:
        return f"copies {span(self.copies.ladder)}, scale {span(self.scale)}"

    def _by_block(self, edge: "Edge", counts: Array, read: Read) -> list[Array]:
        """The filters of each block. One without copies reads as a single 0."""
        filters = edge.filter_blocks
        means = np.broadcast_to(filters.law.mean, filters.shape).ravel()
        return [read("", n, mean) if n else np.zeros(1) for n, mean in zip(counts, means, strict=True)]


class Mean(Redundancy):
    """Parallel copies, averaged. With `gain`, each draw is divided by the mean of all its filters."""

    kind: Literal["mean"] = "mean"
    gain: bool = False

    @property
    def plain(self) -> bool:
        return self.copies.ladder == (1,) and not self.gain

    @property
    def reliable_parts(self) -> tuple[str, ...]:
        return ("a measured gain per layer",) * self.gain

    def merge(self, edge: "Edge", counts: Array, read: Read) -> Array:
        means = np.array([f.mean() for f in self._by_block(edge, counts, read)])
        share = np.average(means, weights=counts) if self.gain and counts.any() else 1
        return np.reshape(means / max(share, LEAST_SHARE), edge.filter_blocks.shape)

    def expected(self, filters: "FilterBlocks") -> Array:
        return np.ones(()) if self.gain else filters.law.mean

    def variance(self, filters: "FilterBlocks") -> Array:
        return np.asarray(filters.law.odds / np.maximum(self.copies.dense(filters.shape), 1))

    def describe(self) -> str:
        return f"{super().describe()}, mean merge" + ", measured gain" * self.gain


class Grid(Mean):
    """An ordinary wider layer: input `j` has `rows[j]` rows and output `i` has `columns[i]` columns."""

    kind: Literal["grid"] = "grid"  # type: ignore[assignment]
    rows: Array
    columns: Array

    @classmethod
    def of(cls, edge: "Edge", rows: Array, columns: Array) -> "Grid":
        """Scaled as `FilterBlocks.averaged` scales."""
        mean = edge.filter_blocks.averaged(line_copies(edge, rows, columns)).redundancy
        return cls(**dict(mean) | {"kind": "grid", "rows": rows, "columns": columns})

    @property
    def plain(self) -> bool:
        return False

    def check_edge(self, edge: "Edge") -> None:
        check_lines(edge, self.rows, self.columns)

    def describe(self) -> str:
        return f"{super().describe()}, {self.rows.sum():,} rows by {self.columns.sum():,} columns"


def line_copies(edge: "Edge", rows: Array, columns: Array) -> Copies:
    """The copies of each weight. The counts may have at most 256 different products."""
    (by_row, row_of), (by_column, column_of) = (np.unique(n, return_inverse=True) for n in (rows, columns))
    products = Copies.of(np.outer(by_row.astype(object), by_column.astype(object)))
    assert products.rungs is not None
    rungs = np.ascontiguousarray(Matrices.of(edge).back(products.rungs[row_of][:, column_of]))
    return products.replace(rungs=rungs if len(products.ladder) > 1 else None)


def wide_grid(edge: "Edge") -> Grid | None:
    """The edge's grid, if it is one dense or convolutional layer with more units."""
    grid = edge.filters.redundancy if edge.filters else None
    if not isinstance(grid, Grid) or not (edge.is_matrix or (edge.map == "conv" and edge.groups == 1)):
        return None
    by_unit = grid.rows.reshape(edge.units_in, -1)
    return grid if np.all(by_unit == by_unit[:, :1]) else None


def check_lines(edge: "Edge", rows: Array, columns: Array) -> None:
    if edge.wiring or edge.filter_blocks.shape != edge.weight.shape or edge.filter_blocks.index is not None:
        raise ValueError("rows and columns need a filter for each weight, in the shared topology")
    whole = (
        rows.dtype.kind == columns.dtype.kind == "i" and rows.min() >= 0 < rows.max() and columns.min() > 0
    )
    if not whole or (*rows.shape, *columns.shape) != Matrices.of(edge).shape[1:]:
        raise ValueError("there must be a number of rows for each input, and of columns for each output")


def line_histogram(edge: "Edge", rows: Array, columns: Array) -> dict[int, int]:
    groups = Matrices.of(edge).shape[0]
    histogram: Counter[int] = Counter()
    for (r, inputs), (c, outputs) in product(*(Counter(n.tolist()).items() for n in (rows, columns))):
        histogram[r * c] += inputs * outputs * groups
    return histogram


class Max(Redundancy):
    """Parallel copies of a unit, of which any that survives gives the whole value."""

    has_mean_mode = False

    kind: Literal["max"] = "max"

    def check(self, filters: "FilterBlocks") -> None:
        if not (filters.law.independent and filters.law.only_drops):
            raise ValueError("the max merge needs copies that drop independently, and have no other fault")

    @property
    def reliable_parts(self) -> tuple[str, ...]:
        return ("the max units",)

    def merge(self, edge: "Edge", counts: Array, read: Read) -> Array:
        return np.reshape([f.max() for f in self._by_block(edge, counts, read)], edge.filter_blocks.shape)

    def _lost(self, filters: "FilterBlocks") -> Array:
        values, chances = filters.law.outcomes()
        return np.asarray(chances[..., values == 0].sum(axis=-1) ** self.copies.dense(filters.shape))

    def expected(self, filters: "FilterBlocks") -> Array:
        return np.asarray(1 - self._lost(filters))

    def variance(self, filters: "FilterBlocks") -> Array:
        return np.asarray(self._lost(filters) / self.expected(filters))

    def loss_bound(self, filters: "FilterBlocks") -> float:
        """The union bound over the blocks."""
        return float(self._lost(filters).sum()) if np.all(self.scale == 1) else 1.0

    def copy_value(self, values: Array, copies: Array) -> Array:
        return values

    def describe(self) -> str:
        return f"{super().describe()}, max merge"


class Gated(Redundancy):
    """Parallel copies, averaged. Each has its own filters on the input units, at `input_rate`."""

    shareable = False

    kind: Literal["gated"] = "gated"
    input_rate: float

    def check(self, filters: "FilterBlocks") -> None:
        require_rate(self.input_rate)
        if self.copies.rungs is not None or filters.index is not None or not filters.law.uniform:
            raise ValueError("input filters need a grid of blocks with one count and one rate")

    def check_edge(self, edge: "Edge") -> None:
        if edge.groups > 1:
            raise ValueError("a grouped convolution cannot have input filters")

    def gate_shape(self, edge: "Edge") -> tuple[int, ...]:
        """The grid of the filters on the input units."""
        lead = edge.filter_blocks.shape[: len(edge.grid) - edge.weight.ndim]
        return (*lead, *edge.input_units().shape)

    def streams(self, edge: "Edge") -> dict[str, Stream]:
        count, vertices = self.copies.ladder[0], math.prod(edge.grid) // edge.weight.size
        size, law = count * math.prod(self.gate_shape(edge)), Independent(drop_rate=self.input_rate)
        return {ON_INPUTS: Stream(size, law, count * vertices * edge.units_in)}

    def merge(self, edge: "Edge", counts: Array, read: Read) -> Array:
        own, shape = (
            np.reshape(self._by_block(edge, counts, read), (*edge.filter_blocks.shape, -1)),
            self.gate_shape(edge),
        )
        gates = [read(ON_INPUTS, counts[0], 1 - self.input_rate) for _ in range(math.prod(shape))]
        return np.asarray((own * np.reshape(gates, (*shape, -1))).mean(-1))

    def expected(self, filters: "FilterBlocks") -> Array:
        return np.asarray(filters.law.mean * (1 - self.input_rate))

    def variance(self, filters: "FilterBlocks") -> Array:
        return np.asarray(((1 + filters.law.odds) / (1 - self.input_rate) - 1) / self.copies.ladder[0])

    def shifted(self, shift: float) -> Self:
        return self.replace(input_rate=self.input_rate and float(moved_rate(self.input_rate, shift)))

    def describe(self) -> str:
        return f"{super().describe()}, mean merge, inputs drop at {self.input_rate:g}"
