"""Filter blocks: which weights fail together, by what law, and how many copies each block has."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator

from duacompiler.ir_schemas.base import Array, Record, broadcasts
from duacompiler.ir_schemas.subsets import subset_bits

# The sampler's probabilities are multiples of 2^-31, which is within 0.3% of any rate from here on.
SMALLEST_RATE = 1e-7
MAX_JOINT_BLOCKS = 12


class Independent(Record):
    """Every block drops on its own, at one rate or at a rate per block."""

    kind: Literal["independent"] = "independent"
    drop_rate: float | Array

    @model_validator(mode="after")
    def _check(self) -> Self:
        rate = np.asarray(self.drop_rate)
        if not np.all((rate == 0) | ((rate >= SMALLEST_RATE) & (rate <= 1 - SMALLEST_RATE))):
            raise ValueError(f"a drop rate must be 0, or between {SMALLEST_RATE:g} and 1 - {SMALLEST_RATE:g}")
        return self

    @property
    def keep(self) -> Array:
        """The chance that a block is on."""
        return np.asarray(1 - np.asarray(self.drop_rate, np.float64))


class Joint(Record):
    """Dependent blocks: `table[s]` is the chance of the state whose bit `i` says that block `i` is on."""

    kind: Literal["joint"] = "joint"
    table: Array

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.table.shape != (2**self.blocks,) or not 0 < self.blocks <= MAX_JOINT_BLOCKS:
            raise ValueError(f"a joint table has 2^r entries, for 1 to {MAX_JOINT_BLOCKS} blocks")
        if not (np.all(self.table >= 0) and math.isclose(self.table.sum(), 1, abs_tol=1e-9)):
            raise ValueError("a joint table's entries must be probabilities that sum to 1")
        if self.table[-1] == 0:
            raise ValueError("the state with every block on must have a positive probability")
        return self

    @property
    def blocks(self) -> int:
        return self.table.size.bit_length() - 1

    @property
    def keep(self) -> Array:
        """The chance that each block is on."""
        return np.asarray(self.table @ subset_bits(self.blocks))


Law = Independent | Joint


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


class FilterBlocks(Record):
    """The filters of an edge. A block's weights are multiplied by `scale · merge(its copies' filters)`.

    The blocks form a grid of `shape`, which broadcasts against the weight. For any other partition the
    grid is flat, and `index` gives the block of each weight. Edges with one `identity` read the same draw.
    `by_unit` says that the blocks are the edge's input units, as in node dropout.
    With `input_rate`, each copy also has its own filter on each input unit, and the two multiply.
    """

    identity: str
    shape: tuple[PositiveInt, ...]
    index: Array | None = None
    by_unit: bool = False
    law: Law
    copies: Copies = Copies()
    scale: float | Array = 1.0
    merge: Literal["mean", "max"] = "mean"
    input_rate: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        per_block = [self.scale, self.law.keep, self.copies.rungs]
        if not all(broadcasts(np.shape(values), self.shape) for values in per_block if values is not None):
            raise ValueError(f"rates, scales and counts must fit the blocks' shape {self.shape}")
        if self.index is not None and not (
            len(self.shape) == 1
            and self.index.dtype.kind in "iu"
            and 0 <= self.index.min() <= self.index.max() < self.blocks
        ):
            raise ValueError(f"a partition must number its blocks from 0 to {self.blocks - 1}")
        if isinstance(self.law, Joint) and (
            self.shape != (self.law.blocks,) or self.copies.rungs is not None or self.merge == "max"
        ):
            raise ValueError("a joint law needs one bit per block, one count for all, and a mean merge")
        if self.input_rate is not None:
            Independent(drop_rate=self.input_rate)
            if self.copies.rungs is not None or self.index is not None or self.law.keep.ndim:
                raise ValueError("input filters need a grid of blocks with one count and one rate")
        return self

    @property
    def blocks(self) -> int:
        return math.prod(self.shape)

    @property
    def drop_rate(self) -> float:
        """The rate of blocks that are known to be independent, and to have one rate."""
        assert isinstance(self.law, Independent)
        return float(self.law.drop_rate)

    @property
    def odds(self) -> float:
        """`p/q`, the variance of one rescaled filter."""
        return self.drop_rate / (1 - self.drop_rate)

    @property
    def single(self) -> bool:
        """Whether each block is just one filter, as before any construction."""
        return self.copies.ladder == (1,) and self.input_rate is None

    @property
    def reliable(self) -> bool:
        """Whether no block ever drops. Such blocks are only a partition for an ensemble's masks."""
        return isinstance(self.law, Independent) and not np.any(self.law.drop_rate)

    def rescaled(self) -> Self:
        """The filters with a scale of 1/q, so that each block keeps its weights on average."""
        scale = 1 / self.law.keep
        return self.replace(scale=scale if np.ndim(scale) else float(scale))

    def spread(self, per_block: Array) -> Array:
        """Values per block, rearranged to broadcast against the weight."""
        if self.index is None:
            return per_block
        return np.asarray(np.broadcast_to(per_block, self.shape)[self.index])
